// Keeps a demo's edited code in the browser. Each version has a key of its own, so none replaces another.

export function keepEdits({ editor, chooser, resetButton, problem, refresh }) {
  const prefix = `pytensor-wgpu demo ${location.pathname} `;
  const lastShown = `${prefix}shown`, versionPrefix = `${prefix}version `;
  let key = null, kept = null; // of the version in the editor, and what this tab last read or wrote there

  const versions = () =>
    Object.keys(localStorage)
      .filter((name) => name.startsWith(versionPrefix))
      .map((name) => ({ name, ...JSON.parse(localStorage.getItem(name)) }))
      .sort((one, other) => other.time - one.time);

  function list() {
    const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
    const options = versions().map(({ name, time }) => new Option(`Edited ${when(time)}`, name));
    chooser.replaceChildren(new Option("The original", ""), ...options);
    chooser.value = key ?? "";
    chooser.hidden = !options.length;
  }

  function remember() {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(lastShown, key ?? "");
    list();
  }

  function show(name) {
    kept = name ? JSON.parse(localStorage.getItem(name)) : null;
    key = kept && name;
    editor.value = kept?.text ?? editor.defaultValue;
    refresh();
    list();
  }

  function save(time = Date.now()) {
    const text = editor.value;
    if (key && JSON.parse(localStorage.getItem(key))?.text !== kept.text) key = null; // another tab edited it
    if (text === editor.defaultValue) key = null;
    else {
      key ??= versions().find((each) => each.text === text)?.name ?? `${versionPrefix}${Math.random()}`;
      localStorage.setItem(key, JSON.stringify({ time, text }));
      kept = { time, text };
    }
  }

  const guarded = (action) => (event) => {
    try {
      action(event);
    } catch {
      problem.hidden = editor.value === editor.defaultValue;
    }
  };

  editor.addEventListener("input", guarded(() => (save(), remember(), (problem.hidden = true))));
  chooser.onchange = guarded(() => (show(chooser.value), remember()));
  resetButton.onclick = () => {
    editor.focus();
    editor.select();
    document.execCommand("insertText", false, editor.defaultValue); // so that Ctrl+Z undoes it too
  };
  // When another tab edits the version shown here, this tab's text becomes a version of its own.
  addEventListener("storage", guarded((event) => {
    if (key && event.key === key && JSON.parse(event.newValue)?.text !== editor.value) {
      save(kept.time);
      sessionStorage.setItem(lastShown, key);
    }
    if (event.key?.startsWith(versionPrefix)) list();
  }));
  guarded(() => {
    if (editor.value !== editor.defaultValue) save(); // typed before this script had loaded
    else show(sessionStorage.getItem(lastShown) ?? localStorage.getItem(lastShown));
    remember();
  })();
}
