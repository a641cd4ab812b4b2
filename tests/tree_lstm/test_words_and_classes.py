import pytest
import torch

from seqmill.data.classes import Classes, ClassesJob, count_classes
from seqmill.data.corpora.labelled.tree import Tree
from seqmill.data.text.vocabulary import UNKNOWN
from seqmill.errors import UserError

TRAIN = ["(0 (1 Good) (2 rare))", "(3 (4 often) (2 (2 often) (2 -LRB-)))"]
VECTORS = "good 1 2\n( 3 4\nsuperb 5 6\ntwin 1 2\n"


def rooted(*labels):
    return [f"({label} (_ a) (_ b))" for label in labels]


def test_training_words_start_from_their_pretrained_vectors(build):
    model, _ = build(TRAIN, VECTORS, {"min_count": 2})
    ids = list(map(model.vocabulary.id_of, ["Good", "(", "often", "rare"]))
    assert model.embedding.weight[ids[:2]].tolist() == [[1, 2], [3, 4]]
    assert ids[2] != UNKNOWN == ids[3]
    assert len(model.embedding.weight) == 4


def test_without_a_min_count_words_with_no_vector_share_one(build):
    model, _ = build(TRAIN, VECTORS, {"min_count": None})
    assert model.vocabulary.id_of("often") == UNKNOWN


def test_case_can_be_ignored(build):
    vocabulary = build(TRAIN, None, {"lowercase": True, "min_count": 1})[0].vocabulary
    assert vocabulary.id_of("GOOD") == vocabulary.id_of("good") != UNKNOWN


def test_a_word_that_training_never_saw_gets_its_pretrained_vector(build):
    model, collate = build(TRAIN, VECTORS)
    words = ["Good", "twin", "TWIN", "superb", "nowhere"]
    trained, twin, shouted, other, unknown = model.eval().logits(
        collate(map(Tree.from_input, words))
    )
    torch.testing.assert_close([twin, shouted], [trained, trained])
    assert not torch.allclose(twin, other) and not torch.allclose(other, unknown)


def test_the_embedding_size_must_be_that_of_the_vectors(build):
    with pytest.raises(UserError, match=r"`model\.embedding` is 5, but the `vectors` have size 2"):
        build(TRAIN, VECTORS, model={"embedding": 5})


@pytest.mark.parametrize(
    ("labels", "classes", "polarities"),
    [
        ("10 2 1", None, {"1": -1, "2": -1, "10": 1}),
        ("1 -1 0", None, {"-1": -1, "0": 0, "1": 1}),
        ("5 4 3 1", None, {"1": -1, "3": 0, "4": 1, "5": 1}),
        ("up down", None, {"down": 0, "up": 0}),
        ("good so-so", ["poor", "so-so", "good"], {"poor": -1, "so-so": 0, "good": 1}),
        ("1 2", [2.0, 1], {"2": -1, "1": 1}),
    ],
)
def test_classes_have_their_order_and_polarity(build, labels, classes, polarities):
    found = build(rooted(*labels.split()), classes=classes)[0].classes
    assert list(zip(found.names, found.polarities, strict=True)) == list(polarities.items())


@pytest.mark.parametrize(
    ("train", "keys", "message"),
    [
        (rooted(1, 1), {}, "all training data has the label `1`"),
        (rooted(1, "N/A"), {}, "mix numbers, such as `1`, with `N/A`"),
        (rooted(*range(1001)), {}, "over 1,000 different labels"),
        (rooted("good", "badd"), {"classes": ["bad", "good"]}, "`badd`.*Did you mean `bad`"),
    ],
)
def test_labels_that_make_no_classes_are_refused(build, train, keys, message):
    with pytest.raises(UserError, match=message):
        build(train, **keys)


def test_classes_that_were_learned_from_pairs_alone_take_no_single_sentence(tmp_path):
    def inputs(train, given):
        count_classes(ClassesJob(), {"parsed.train": train}, tmp_path)
        return list(Classes(tmp_path).as_inputs([Tree.from_input(given)]))

    pairs = [Tree.of_sentences(["a", "b"], label, "") for label in "01"]
    assert inputs(pairs, ("c", "d")) and inputs([*pairs, Tree.of_sentence("a", "0", "")], "c")
    with pytest.raises(UserError, match=r"those of pairs, but 'c\\td' is a single text"):
        inputs(pairs, "c\td")
