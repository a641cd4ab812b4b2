// Pages and searches the outputs that outputs.py has ranked. Text enters the page only as text nodes.
(() => {
  const PAGE_SIZE = document.querySelectorAll(".outputs").length > 1 ? 5 : 10;
  const number = (count) => count.toLocaleString("en");
  const folded = (text) => text.normalize("NFC").toLowerCase();

  function element(tag, className, ...children) {
    const node = document.createElement(tag);
    node.className = className;
    node.append(...children);
    return node;
  }

  // `offsets` count code points, as Python does. Every second piece between them is marked.
  function marked(text, offsets = []) {
    const characters = Array.from(text);
    return [0, ...offsets].map((start, index) => {
      const piece = characters.slice(start, offsets[index]).join("");
      return index % 2 ? element("mark", "", piece) : piece;
    });
  }

  function line(side, score, pieces, className) {
    const text = element("span", `text ${className}`, ...pieces);
    text.dir = "auto";
    return [element("span", "side", side), element("span", `item-score ${className}`, score), text];
  }

  function setUp(box) {
    const data = JSON.parse(box.querySelector("script").textContent);
    const [choice, search, lists, items, status, previous, next] = [
      "select", "input", ".lists", ".items", "[role=status]", ".previous", ".next",
    ].map((selector) => box.querySelector(selector));
    const pair = () => data.pairs[choice.selectedIndex];
    const systems = () => [...new Set([0, pair().other])].map((index) => data.systems[index]);
    const firstFilledList = () => Math.max(0, pair().lists.findIndex((list) => list.count));
    let chosenList = firstFilledList();
    let page = 0;

    function matches(index) {
      const { id, speaker, given } = data.items[index];
      const outputs = systems().map((system) => system.outputs[index]);
      const texts = [id, speaker, ...Object.values(given), ...outputs];
      return texts.some((text) => folded(text).includes(folded(search.value.trim())));
    }

    function entry(index) {
      const { id, speaker, given, clip } = data.items[index];
      // The first list holds the other system's wins, and the second the baseline's.
      const standings = pair().other ? [["behind", "ahead"], ["ahead", "behind"]][chosenList] : null;
      const texts = element(
        "div",
        "texts",
        ...Object.entries(given).flatMap(([side, text]) => line(side, "", [text], "given")),
        ...systems().flatMap((system, side) => {
          const pieces = marked(system.outputs[index], pair().marks[index][side]);
          const scored = (text) => line(system.name, system.scores[index], text, standings?.[side] ?? "");
          if (!data.are_samples) return scored(pieces);
          return [...scored([`${data.measure} of the real turns`]), ...line("unscored sample", "", pieces, "")];
        }),
      );
      if (clip) {
        texts.append(Object.assign(element("audio", ""), { src: clip, controls: true }));
      }
      const place = element("div", "place", element("b", "", id));
      if (speaker) place.append(element("small", "", `speaker ${speaker}`));
      return element("li", "", place, texts);
    }

    function listButton(list, index, found) {
      const count = search.value.trim() ? `${number(found)} of ${number(list.count)}` : number(list.count);
      const button = element("button", "", list.label, " ", element("b", "", count));
      button.setAttribute("aria-pressed", index === chosenList);
      button.onclick = () => {
        chosenList = index;
        show(0);
        lists.children[index].focus();
      };
      return button;
    }

    function show(newPage) {
      page = newPage;
      const found = pair().lists.map((list) => list.items.filter(matches));
      lists.replaceChildren(...pair().lists.map((list, index) => listButton(list, index, found[index].length)));
      const [list, listed, start] = [pair().lists[chosenList], found[chosenList], page * PAGE_SIZE];
      const end = Math.min(listed.length, start + PAGE_SIZE);
      items.replaceChildren(...listed.slice(start, end).map(entry));
      status.textContent = listed.length ? `${number(start + 1)}–${number(end)} of ${number(listed.length)}.` : "No items.";
      if (list.items.length < list.count) {
        status.append(` This file holds, and searches, only the first ${number(list.items.length)} of ${number(list.count)}.`);
        if (pair().other && chosenList < 2) {
          status.append(" For all, run ", element("code", "", `${pair().command} --top ${list.count}`));
        }
      }
      previous.disabled = page === 0;
      next.disabled = end >= listed.length;
    }

    function turn(pages) {
      show(page + pages);
      if (box.getBoundingClientRect().top < 0) box.scrollIntoView();
    }

    choice.onchange = () => {
      if (!pair().lists[chosenList].count) chosenList = firstFilledList();
      show(0);
    };
    search.oninput = () => {
      const hasMatch = pair().lists.map((list) => list.items.some(matches));
      if (!hasMatch[chosenList] && hasMatch.includes(true)) chosenList = hasMatch.indexOf(true);
      show(0);
    };
    previous.onclick = () => turn(-1);
    next.onclick = () => turn(1);
    show(0);
  }

  document.querySelectorAll(".outputs").forEach(setUp);
})();
