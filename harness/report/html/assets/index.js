// The index's filters, search and order. All their state is in the URL.
"use strict";
(() => {
  const RELOAD_EVERY = 3000;
  const STALE_AFTER = 120_000;
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const [list, search, sort] = ["rows", "search", "sort"].map((id) => document.getElementById(id));
  const buttons = all("button[data-filter]");
  const state = new URLSearchParams(location.search);

  const rows = [...list.children].map((element, place) => ({
    element,
    place,
    name: element.querySelector(".name").textContent,
    status: [element.className],
    label: all(".label", element).map((label) => label.textContent),
    tag: all(".tag", element).map((tag) => tag.textContent),
    text: `${element.dataset.path} ${element.className} ${element.querySelector("div").textContent}`.toLowerCase(),
    duration: Number(element.dataset.duration),
    start: Number(element.dataset.start ?? Number.MAX_VALUE),
  }));
  const namesakes = all("#grid tbody tr, .lanes > .lane:not(.ticks)");
  const byName = new Intl.Collator(undefined, { numeric: true });
  const orders = new Map([
    ["", (a, b) => a.place - b.place],
    ["name", (a, b) => byName.compare(a.name, b.name)],
    ["duration", (a, b) => b.duration - a.duration],
    ["start", (a, b) => a.start - b.start],
  ]);
  let currentOrder = "";

  function matches(row, words) {
    const hasAny = (key) => !state.has(key) || state.getAll(key).some((value) => row[key].includes(value));
    return ["status", "label", "tag"].every(hasAny) && words.every((word) => row.text.includes(word));
  }

  function show() {
    const words = (state.get("q") ?? "").toLowerCase().split(/\s+/);
    for (const row of rows) row.element.hidden = !matches(row, words);
    const shown = rows.filter((row) => !row.element.hidden);
    const names = new Set(shown.map((row) => row.name));
    for (const element of namesakes) element.hidden = !names.has(element.firstElementChild.textContent);
    list.hidden = !shown.length;
    document.getElementById("nothing").hidden = shown.length > 0;
    document.getElementById("shown").textContent = `${shown.length} of ${rows.length} notebooks shown`;

    for (const button of buttons) {
      const chosen = state.getAll(button.dataset.filter);
      button.setAttribute("aria-pressed", button.value ? chosen.includes(button.value) : !chosen.length);
    }
    sort.value = orders.has(state.get("sort")) ? state.get("sort") : "";
    if (sort.value !== currentOrder) {
      currentOrder = sort.value;
      list.append(...[...rows].sort(orders.get(currentOrder)).map((row) => row.element));
    }
  }

  function choose(key, values) {
    state.delete(key);
    for (const value of values.filter(Boolean)) state.append(key, value);
    history.replaceState(null, "", location.pathname + (state.size ? `?${state}` : ""));
    show();
  }

  for (const button of buttons) {
    button.addEventListener("click", (event) => {
      const { filter } = button.dataset;
      const chosen = state.getAll(filter);
      const adding = event.shiftKey || event.ctrlKey || event.metaKey;
      const others = adding && button.value ? chosen.filter((value) => value !== button.value) : [];
      choose(filter, chosen.includes(button.value) ? others : [...others, button.value]);
    });
  }
  search.addEventListener("input", () => choose("q", [search.value]));
  sort.addEventListener("change", () => choose("sort", [sort.value]));

  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const links = () => all("li:not([hidden]) a", list);
    if (event.target === search) {
      if (event.key === "Enter" || event.key === "ArrowDown") links()[0]?.focus();
      else return;
    } else if (event.key === "/") {
      search.focus();
    } else if (event.key === "j" || event.key === "k") {
      const shown = links();
      shown[shown.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1)]?.focus();
    } else return;
    event.preventDefault();
  });

  search.value = state.get("q") ?? "";
  show();

  // During a run. A page on disk cannot fetch, so it reloads, but never under the reader's hands.
  const written = document.querySelector("main").dataset.written;
  if (written) {
    let lastTouched = 0;
    for (const kind of ["keydown", "pointerdown", "wheel"]) {
      addEventListener(kind, () => (lastTouched = Date.now()), { passive: true });
    }
    document.getElementById("stale").hidden = Date.now() - written * 1000 < STALE_AFTER;
    setInterval(() => {
      const busy = Date.now() - lastTouched < RELOAD_EVERY || document.activeElement.matches("input, select");
      if (!busy && !document.hidden) location.reload();
    }, RELOAD_EVERY);
  }
})();
