// Makes a textarea fit for Python: colours drawn behind its transparent text, and indentation.

const TOKENS = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>\b[rfb]{1,2}(?=["'])|"""[^]*?"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')/,
    /(?<keyword>\b(?:and|as|assert|async|await|break|class|continue|def|elif|else|except|finally|for|from|if|import|in|is|lambda|not|or|pass|raise|return|try|while|with|yield|None|True|False)\b|(?<=^ *)@[\w.]+)/,
    /(?<number>\b\d[\d_]*\.?\d*(?:e-?\d+)?\b)/,
  ].map((part) => part.source).join("|"),
  "gm",
);
const INDENT = "    ";

function* coloured(source) {
  let done = 0;
  for (const match of source.matchAll(TOKENS)) {
    yield source.slice(done, match.index);
    const [className] = Object.entries(match.groups).find(([, text]) => text !== undefined);
    yield Object.assign(document.createElement("span"), { className, textContent: match[0] });
    done = match.index + match[0].length;
  }
  yield `${source.slice(done)}\n`;
}

// Returns a function that redraws the colours.
export function enhanceEditor(textarea, backdrop) {
  const follow = () => backdrop.scrollTo(textarea.scrollLeft, textarea.scrollTop);
  const refresh = () => (backdrop.replaceChildren(...coloured(textarea.value)), follow());
  let tabIndents = false; // only once the visitor types or clicks here, so that the keyboard is never trapped
  textarea.addEventListener("input", () => ((tabIndents = true), refresh()));
  textarea.addEventListener("click", () => (tabIndents = true));
  textarea.addEventListener("blur", () => (tabIndents = false));
  textarea.addEventListener("scroll", follow);
  textarea.addEventListener("keydown", (event) => {
    if (event.key === "Escape") tabIndents = false;
    if (event.ctrlKey || event.metaKey || event.altKey || event.shiftKey || event.isComposing) return;
    const line = textarea.value.slice(0, textarea.selectionStart).split("\n").at(-1);
    const hasSelection = textarea.selectionStart !== textarea.selectionEnd;
    const typed = {
      Tab: tabIndents && !hasSelection && INDENT,
      Enter: `\n${line.match(/^ */)[0]}${line.endsWith(":") ? INDENT : ""}`,
    }[event.key];
    if (typed && document.execCommand("insertText", false, typed)) event.preventDefault();
  });
  textarea.parentElement.classList.add("coloured");
  refresh();
  return refresh;
}
