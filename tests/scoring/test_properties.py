"""In any script, under any two text options, right text scores as right and wrong text as wrong."""

import random
import unicodedata
from itertools import combinations

import pytest

from seqmill.data.text.normalization import Normalization
from seqmill.data.text.whisper_normalizers import ScoreNormalization
from seqmill.errors import UserError
from seqmill.scoring import bootstrap
from seqmill.scoring.conventions import normalized
from seqmill.scoring.error_rates import Errors
from seqmill.scoring.transcripts import Transcripts
from seqmill.scoring.translation import score_translations

SENTENCES = {
    "English": "The ferry isn’t late: it left Pier 47 at noon.",
    "German": "Über die Brücke fahren täglich 47 Züge.",
    "Vietnamese": "Má tôi mua 47 quả cam ở chợ.",
    "Turkish": "Işık İzmir’de 47 kırmızı balık aldı.",
    "Catalan": "El col·legi té 47 aules noves.",
    "Greek": "Ο δρόμος έχει 47 σπίτια, νομίζω.",
    "Russian": "Мой брат ещё купил 47 «новых» книг.",
    "Armenian": "Ինչո՞ւ ես գնել 47 գիրք։",
    "Georgian": "დღეს ბაღში 47 ხე დავრგეთ.",
    "Hebrew": "ג׳ורג׳ קָנָה 47 סְפָרִים בתנ״ך.",
    "Arabic": "كَتَبَ الولدُ ٤٧ رسالةً، اليوم.",
    "Persian": "من ۴۷ کتاب تازه می\u200cخواهم.",
    "Amharic": "ዛሬ 47 መጻሕፍት ገዛሁ።",
    "Hindi": "मेरी किताब में ४७ पन्ने हैं।",
    "Bengali": "আমি আজ ৪৭ টি বই কিনেছি।",
    "Tamil": "நான் இன்று 47 புத்தகங்கள் வாங்கினேன்.",
    "Malayalam": "ഞാൻ ഇന്ന് 47 പുസ്തകം വാങ്ങി.",
    "Sinhala": "මම අද පොත් 47 ගත්තා.",
    "Thai": "วันนี้ฉันซื้อหนังสือ๔๗เล่มที่ตลาดน้ำ",
    "Lao": "ມື້ນີ້ຂ້ອຍຊື້ປຶ້ມ໔໗ຫົວ",
    "Khmer": "ថ្ងៃនេះខ្ញុំទិញសៀវភៅ៤៧ក្បាល។",
    "Burmese": "ဒီနေ့စာအုပ်၄၇အုပ်ဝယ်ခဲ့တယ်။",
    "Tibetan": "དེ་རིང་ངས་དེབ་༤༧་ཉོས་པ་ཡིན།",
    "Chinese": "我今天买了47本书，很便宜。",
    "Japanese": "きょうはバスで４７ページ読んだ。",
    "Korean": "오늘 나는 책 47권을 샀다.",
}
SHARED = [
    ("case", "lower"),
    ("case", "upper"),
    ("strip_punctuation", True),
    ("drop_words", ("[noise]", "uh")),
    ("language", "tr"),
]
OPTIONS = [
    *((section, *option) for section in ("text", "score") for option in SHARED),
    *(("score", "normalizer", name) for name in ("whisper-basic", "whisper-english")),
]
CHOICES = [chosen for count in (0, 1, 2) for chosen in combinations(OPTIONS, count)]


def sections(chosen):
    text, score = ({k: v for at, k, v in chosen if at == name} for name in ("text", "score"))
    return ScoreNormalization(**score), Normalization(**text)


def errors(hypotheses, reference, chosen):
    """The word errors and the character errors of each hypothesis."""
    texts = Transcripts([], hypotheses, [reference] * len(hypotheses))
    sides = normalized(texts, *sections(chosen)).sides
    counts = Errors.of_words(*sides).counts, Errors.of_characters(*sides, "").counts
    return [each[:, 1:].sum(axis=1).tolist() for each in counts]


def misspelt(sentence, draw):
    """Yields a category, and the sentence with a letter, a mark or a digit changed. An accent is a
    mark."""
    text = unicodedata.normalize("NFD", sentence)
    for kind in ("L", "M", "Nd"):
        places = [n for n, sign in enumerate(text) if unicodedata.category(sign).startswith(kind)]
        if places:
            place = draw.choice(places)
            # Outside Turkish, a change of case is meant to merge the dotted and the dotless i.
            others = {text[n] for n in places if text[n].upper() != text[place].upper()}
            other = draw.choice(sorted(others - set("iıI")) or [""])
            yield kind, text[:place] + other + text[place + 1 :]


@pytest.mark.parametrize("script", SENTENCES)
def test_error_rates_are_zero_for_the_reference_and_for_no_misspelling(script):
    draw, sentence = random.Random(script), SENTENCES[script]
    is_latin = "LATIN" in unicodedata.name(sentence[0])
    for chosen in CHOICES:
        score, text = sections(chosen)
        drops_accents = is_latin and score.normalizer == "whisper-english"
        wrong = [s for kind, s in misspelt(sentence, draw) if not (drops_accents and kind == "M")]
        right = [sentence, unicodedata.normalize("NFD", sentence)]
        if drops_accents and script != "English":
            with pytest.raises(UserError, match="use `whisper-basic`"):
                errors(right * 4, sentence, chosen)
            continue
        if text.case == "keep" or script != "Turkish":  # Or training is refused.
            right.append(text.apply(sentence))  # What a perfect model learns to write.
        for found in errors(right + wrong, sentence, chosen):
            assert not any(found[: len(right)]), (chosen, right)
            assert all(found[len(right) :]), (chosen, wrong)


@pytest.mark.parametrize(
    ("heard", "said"),
    [
        ("Hello there, friend.", "hello [noise] there friend"),
        ("She paid $20.50.", "she paid twenty dollars fifty cents"),
        ("Uh, it isn’t... late", "it is not late."),
        ("Yes, it is.", "yes [noise], uh, it is."),
        ("İZMİR IŞIK.", "izmir ışık."),
    ],
)
def test_a_second_option_never_counts_what_the_first_forgives(heard, said):
    forgiving = [option for option in OPTIONS if errors([heard], said, [option]) == [[0], [0]]]
    assert forgiving
    for chosen in combinations(OPTIONS, 2):
        if set(chosen) & set(forgiving) and chosen[0][:2] != chosen[1][:2]:
            assert errors([heard], said, chosen) == [[0], [0]], chosen


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("script", SENTENCES)
def test_translation_metrics_are_perfect_for_the_reference_and_good_for_a_misspelling(
    monkeypatch, script, lowercase
):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 1)
    sentence = SENTENCES[script]

    def scores(*hypotheses):
        found = score_translations(hypotheses, [sentence] * len(hypotheses), lowercase=lowercase)
        return [found["bleu"]["value"], found["chrf"]["value"], 100 - found["ter"]["value"]]

    assert scores(sentence, unicodedata.normalize("NFD", sentence)) == pytest.approx([100] * 3)
    for _, wrong in misspelt(sentence, random.Random(script)):
        assert all(40 < score < 99.9 for score in scores(sentence, wrong)), wrong
