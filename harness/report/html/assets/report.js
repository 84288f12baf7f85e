// On every page: the theme, copying, downloading, and the sandboxed frames.
"use strict";
(() => {
  const root = document.documentElement;
  const { nonce } = document.currentScript;
  const TALLEST_FRAME = 2000;

  // Some browsers refuse storage to a page on disk; the theme then lasts for this page only.
  try {
    root.dataset.theme = localStorage.getItem("nbharness-theme") ?? "";
  } catch {}

  function switchTheme() {
    const dark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
    try {
      localStorage.setItem("nbharness-theme", root.dataset.theme);
    } catch {}
  }

  async function copyTextBefore(button) {
    const source = button.previousElementSibling;
    getSelection().selectAllChildren(source);
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  }

  // A page on disk can download only what it holds, so the file comes packed in a script (links.py).
  function download(link) {
    const script = Object.assign(document.createElement("script"), { nonce, src: link.dataset.script });
    script.deliver = async (packed) => {
      const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
      const unpacked = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
      const file = await new Response(unpacked, { headers: { "Content-Type": "application/x-ipynb+json" } }).blob();
      Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: link.download }).click();
    };
    script.addEventListener("error", () => location.assign(link.href));
    document.head.append(script);
  }

  function loadFrameAfter(button) {
    const note = button.parentElement;
    Object.assign(note.nextElementSibling, { src: button.dataset.load, hidden: false }).focus();
    note.remove();
  }

  addEventListener("click", (event) => {
    const { target } = event;
    if (target.matches("button#theme")) switchTheme();
    if (target.matches("button[data-copy]")) copyTextBefore(target);
    if (target.matches("button[data-load]")) loadFrameAfter(target);
    if (target.matches("a[data-script]") && location.protocol === "file:") {
      event.preventDefault();
      download(target);
    }
  });

  // The sender is a notebook's own script, so nothing but a number is taken from it.
  addEventListener("message", ({ source, data }) => {
    if (!source || !Number.isFinite(data?.frameHeight)) return;
    for (const frame of document.querySelectorAll("iframe")) {
      if (frame.contentWindow === source) {
        frame.style.height = `${Math.min(Math.max(data.frameHeight, 1), TALLEST_FRAME)}px`;
      }
    }
  });

  // Bars are often too short for their text.
  addEventListener("mouseover", ({ target }) => {
    if (target.matches(".lane i, .phases i, .lane bdi")) target.title ||= target.textContent;
  });
})();
