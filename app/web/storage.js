// The visitor's work, in IndexedDB under [id, part]. Nothing here deletes any of it unless Python asks.
// "entry" is its text and "about" its line in My work. Uploads and frozen weights are shared, under ["files", key].
// Format 1 has "work" and "uploads" instead. Its code deletes old "work" records, so ours have another name.

const TAB_KEY = "pytensor-wgpu tab", SEEN_KEY = "pytensor-wgpu seen", LOCK = "pytensor-wgpu "
const WEIGHTS = ["run", "inherited", "start"]
const requested = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result)
  request.onerror = () => reject(request.error)
})
const allOf = (id) => IDBKeyRange.bound([id], [id, []])

let database, heldId, releaseLock, hasAskedToPersist

async function transact(mode, use) {
  if (!database) {
    const request = indexedDB.open("pytensor-wgpu", 1)
    request.onupgradeneeded = () => request.result.createObjectStore("work")
    database = await requested(request)
    database.onclose = () => (database = null) // as when the site's data is cleared
  }
  const transaction = database.transaction("work", mode), store = transaction.objectStore("work")
  const done = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve
    transaction.onabort = () => reject(transaction.error)
  })
  const used = async () => {
    try {
      return await use(store, (...key) => requested(store.get(key)))
    } catch (error) {
      attempt(() => transaction.abort())
      throw error
    }
  }
  return (await Promise.all([used(), done]))[0]
}

// A tab holds a lock on the work that it shows. Plain HTTP has no locks; `keep` loses nothing without them.
function hold(id, patience) {
  if (id === heldId) return true
  releaseLock?.()
  heldId = releaseLock = null
  return !navigator.locks || new Promise((resolve) => {
    const options = patience ? {signal: AbortSignal.timeout(patience)} : {ifAvailable: true}
    navigator.locks.request(LOCK + id, options, (lock) => new Promise((release) => {
      if (lock) [heldId, releaseLock] = [id, release]
      else release()
      resolve(Boolean(lock))
    })).catch(() => resolve(false))
  })
}

async function openElsewhere() {
  const {held} = (await navigator.locks?.query()) ?? {held: []}
  return new Set(held.map(({name}) => name.slice(LOCK.length)).filter((id) => id !== heldId))
}

async function allAbout(store, get) {
  const keys = (await requested(store.getAllKeys())).filter(([, part]) => part === "about" || part === "work")
  const records = await Promise.all(keys.map((key) => get(...key)))
  return records.map((record, at) => ({...record, id: keys[at][0]})).sort((a, b) => b.time - a.time)
}

const aboutOf = async (get, id) => (await get(id, "about")) ?? (await get(id, "work"))
const sharedKeys = (about) => ({uploads: about?.files, frozen: about?.frozen})
const partKey = (id, about, part) => (sharedKeys(about)[part] ? ["files", sharedKeys(about)[part]] : [id, part])

async function sizesOf(get, id, about) {
  const names = [...WEIGHTS, "uploads", "frozen"], parts = await Promise.all(names.map((part) => get(...partKey(id, about, part))))
  return Object.fromEntries(parts.flatMap((part, at) => (part ? [[names[at], part.blob.size]] : [])))
}

// Those that the record `old` had.
async function dropUnusedFiles(store, get, old) {
  const used = (await allAbout(store, get)).flatMap((about) => Object.values(sharedKeys(about)))
  for (const key of Object.values(sharedKeys(old))) if (key && !used.includes(key)) store.delete(["files", key])
}

// The step on the screen as the page goes, which tells the next one how many were lost.
function noteStep(root) {
  const {work, step, running} = root.querySelector("[data-work]")?.dataset ?? {}
  if (!work) return
  attempt(() => sessionStorage.setItem(SEEN_KEY, JSON.stringify({work, step: Number(step)})))
  if (running !== undefined) attempt(() => localStorage.setItem(`${SEEN_KEY} ${work}`, step))
}

const lastSeen = () => attempt(() => JSON.parse(sessionStorage.getItem(SEEN_KEY))) ?? {}
const seenStep = (id) => (
  lastSeen().work === id ? lastSeen().step : Number(attempt(() => localStorage.getItem(`${SEEN_KEY} ${id}`)))
)
function forgetSeen(id) {
  attempt(() => localStorage.removeItem(`${SEEN_KEY} ${id}`))
  if (lastSeen().work === id) sessionStorage.removeItem(SEEN_KEY)
}

const STORAGE_SERVICES = {
  // A reload keeps the tab's id. A duplicated tab starts with its original's, and finds it locked.
  async openStorage() {
    const id = sessionStorage.getItem(TAB_KEY)
    if (id) await hold(id, 1500)
    const own = id && (await STORAGE_SERVICES.findWork(id)), all = await transact("readonly", allAbout)
    const isLost = !own && lastSeen().work === id && lastSeen().step > 0
    if (isLost) forgetSeen(id)
    return {own, is_lost: isLost, latest: (all.find(({summary}) => !summary || summary.step) ?? all[0])?.id ?? null}
  },

  async findWork(id) {
    const isOpen = (await openElsewhere()).has(id)
    return transact("readonly", async (store, get) => {
      const about = await aboutOf(get, id)
      if (!about) return null
      const text = about.text ?? (await get(id, "entry")), parts = Object.keys(await sizesOf(get, id, about))
      const {time, name = "", files = null, frozen = null} = about
      return {id, text, parts, time, name, files, frozen, is_open: isOpen, seen: isOpen ? 0 : seenStep(id)}
    })
  },

  async listWork() {
    const open = await openElsewhere()
    const items = await transact("readonly", async (store, get) => Promise.all(
      (await allAbout(store, get)).map(async (about) => {
        const {id, time, name = "", summary = null, text = null} = about, sizes = await sizesOf(get, id, about)
        const size = Object.values(sizes).reduce((sum, each) => sum + each, about.length ?? text.length)
        const when = new Date(time).toLocaleString(undefined, {dateStyle: "medium", timeStyle: "short"})
        const age = (Date.now() - time) / 1000
        return {id, name, summary, text, size, when, age, run_size: sizes.run ?? 0, is_open: open.has(id)}
      }),
    ))
    const {usage = null, quota = null} = (await navigator.storage?.estimate()) ?? {}
    return {items, used: usage, quota, is_persistent: (await navigator.storage?.persisted()) ?? false}
  },

  async kept(id, part) {
    const files = await transact("readonly", async (store, get) => get(...partKey(id, (await aboutOf(get, id)) ?? {}, part)))
    return files ? {...files, blob: numbered(files.blob)} : null
  },

  hasFiles: (key) => transact("readonly", async (store) => Boolean(await requested(store.count(["files", key])))),

  // All or nothing. `parts` gives for each a blob with its files, or null to remove it.
  // Gives the record's new time; or null, and writes nothing, if its time is no longer `before`.
  async keep(id, before, text, about, parts, isPresent) {
    const whole = (given) => ({files: given.files, blob: blobOf(given)})
    const values = Object.entries(parts).map(([part, files]) => [part, files && whole(files)])
    const time = await transact("readwrite", async (store, get) => {
      const old = await aboutOf(get, id), time = Math.max(Date.now(), before + 1)
      if ((old?.time ?? null) !== before) return null
      if (about.frozen && !parts.frozen && !(await requested(store.count(["files", about.frozen])))) {
        throw new Error("another tab has deleted its encoder meanwhile") // the next save brings it again
      }
      store.put(text, [id, "entry"])
      store.put({...about, name: old?.name || about.name, time, length: text.length}, [id, "about"])
      for (const [part, value] of values) {
        value ? store.put(value, partKey(id, about, part)) : store.delete([id, part])
      }
      for (const part of ["work", "uploads"]) store.delete([id, part])
      if (old?.files !== about.files || old?.frozen !== about.frozen) await dropUnusedFiles(store, get, old)
      return time
    })
    if (time === null) return null
    if (isPresent) await STORAGE_SERVICES.showWork(id)
    if (about.summary.step && !hasAskedToPersist) STORAGE_SERVICES.persist()
    return time
  },

  // From now on a reload brings this work back.
  async showWork(id) {
    sessionStorage.setItem(TAB_KEY, id)
    forgetSeen(id)
    await hold(id)
  },

  persist() {
    hasAskedToPersist = true
    return navigator.storage?.persist().catch(() => false) ?? false
  },

  renameWork: (id, name) => transact("readwrite", async (store, get) => {
    for (const part of ["about", "work"]) {
      const record = await get(id, part)
      if (record) store.put({...record, name}, [id, part])
    }
  }),

  // With a `time`, only if it has not been written since. Gives false if another tab has it open.
  async deleteWork(id, time) {
    if ((await openElsewhere()).has(id)) return false
    return transact("readwrite", async (store, get) => {
      const about = await aboutOf(get, id)
      if (time !== null && about?.time !== time) return false
      store.delete(allOf(id))
      await dropUnusedFiles(store, get, about)
      forgetSeen(id)
      if (sessionStorage.getItem(TAB_KEY) === id) sessionStorage.removeItem(TAB_KEY)
      return true
    })
  },
}
