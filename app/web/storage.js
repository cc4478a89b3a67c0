// Each tab's work, in IndexedDB under [tab, part]. A reload keeps the tab's name; a new tab gets its own.

const KEPT_TABS = 12
const newName = () => `${Date.now().toString(36)}-${Math.random().toString(36).slice(2)}`
const requested = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result)
  request.onerror = () => reject(request.error)
})
const allOf = (name) => IDBKeyRange.bound([name], [name, []])

let database, tabName

async function transact(mode, use) {
  if (!database) {
    const request = indexedDB.open("pytensor-wgpu", 1)
    request.onupgradeneeded = () => request.result.createObjectStore("work")
    database = await requested(request)
  }
  const transaction = database.transaction("work", mode)
  const done = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve
    transaction.onabort = () => reject(transaction.error)
  })
  return (await Promise.all([use(transaction.objectStore("work")), done]))[0]
}

// Whether no other open tab has this name. A duplicated tab starts with its original's.
const claim = (name) => !navigator.locks || new Promise((resolve) => {
  const hold = () => new Promise(() => resolve(true))
  navigator.locks.request(`pytensor-wgpu ${name}`, {signal: AbortSignal.timeout(1500)}, hold).catch(() => resolve(false))
})

async function copyWork(store, from, to) {
  const [keys, values] = await Promise.all([store.getAllKeys(allOf(from)), store.getAll(allOf(from))].map(requested))
  store.delete(allOf(to))
  keys.forEach(([, part], at) => store.put(values[at], [to, part]))
}

async function otherWork(store) {
  const keys = (await requested(store.getAllKeys())).filter(([name, part]) => part === "work" && name !== tabName)
  const records = await Promise.all(keys.map((key) => requested(store.get(key))))
  return records.map((record, at) => ({...record, name: keys[at][0]})).sort((a, b) => b.time - a.time)
}

const STORAGE_SERVICES = {
  // This tab's work if it has any, and the latest of any other tab.
  async openStorage() {
    const inherited = sessionStorage.getItem("pytensor-wgpu tab")
    tabName = inherited && (await claim(inherited)) ? inherited : newName()
    if (tabName !== inherited) await claim(tabName)
    sessionStorage.setItem("pytensor-wgpu tab", tabName)
    return transact("readwrite", async (store) => {
      if (inherited && tabName !== inherited) await copyWork(store, inherited, tabName)
      const own = await requested(store.get([tabName, "work"])), others = await otherWork(store)
      for (const {name} of others.slice(KEPT_TABS)) store.delete(allOf(name))
      return {own: own?.text ?? null, other: others[0] ?? null}
    })
  },

  adoptWork: (name) => transact("readwrite", (store) => copyWork(store, name, tabName)),

  // All or nothing. `parts` gives for each a blob with its files, or null to remove it.
  keep(text, parts) {
    const whole = ({files, bytes, blob, sent}) => (
      {files, blob: bytes === undefined ? (sent ? taken(blob) : blobs.get(blob)) : new Blob([bytesOf(bytes)])}
    )
    const values = Object.entries(parts).map(([part, files]) => [part, files && whole(files)])
    return transact("readwrite", (store) => {
      store.put({text, time: Date.now()}, [tabName, "work"])
      for (const [part, value] of values) value ? store.put(value, [tabName, part]) : store.delete([tabName, part])
    })
  },

  async kept(part) {
    const files = await transact("readonly", (store) => requested(store.get([tabName, part])))
    return files ? {...files, blob: numbered(files.blob)} : null
  },
}
