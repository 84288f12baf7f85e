// On every page: the theme, buttons that copy, and the height of sandboxed frames.
"use strict";
(() => {
  const root = document.documentElement;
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

  addEventListener("click", ({ target }) => {
    if (target.matches("button#theme")) switchTheme();
    if (target.matches("button[data-copy]")) copyTextBefore(target);
  });

  // The sender is a notebook's own script, so nothing but a number is taken from it.
  addEventListener("message", ({ source, data }) => {
    if (!source || !Number.isFinite(data?.frameHeight)) return;
    for (const frame of document.querySelectorAll("iframe")) {
      if (frame.contentWindow === source.parent) {
        frame.style.height = `${Math.min(Math.max(data.frameHeight, 1), TALLEST_FRAME)}px`;
      }
    }
  });

  // Bars are often too short for their text.
  addEventListener("mouseover", ({ target }) => {
    if (target.matches(".lane i, .lane > :first-child")) target.title ||= target.textContent;
  });
})();
