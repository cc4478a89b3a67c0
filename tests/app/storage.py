"""The browser's storage without a browser: the services of app/web/storage.js, over a dict.

It has no locks, like a page on plain HTTP. "tab" holds the id that a reload brings back, and "work" may hold
the text of a record of format 1.
"""

import itertools

WEIGHTS = ("run", "inherited", "start")
_clock = itertools.count(1)


class StorageServices:
    def _about(self, id):
        return self.storage.get((id, "about")) or self.storage.get((id, "work"))

    def _ids(self):
        ids = {key[0] for key in self.storage if key[1:] in (("about",), ("work",))}
        return sorted(ids, key=lambda id: -self._about(id)["time"])

    def _key(self, id, about, part):
        shared = {"uploads": about.get("files"), "frozen": about.get("frozen")}.get(part)
        return ("files", shared) if shared else (id, part)

    def _sizes(self, id):
        keys = {part: self._key(id, self._about(id), part) for part in (*WEIGHTS, "uploads", "frozen")}
        return {part: len(self.storage[key][1]) for part, key in keys.items() if key in self.storage}

    def _drop_unused_files(self):
        used = {self._about(id).get(name) for id in self._ids() for name in ("files", "frozen")}
        for key in [key for key in self.storage if key[0] == "files" and key[1] not in used]:
            del self.storage[key]

    @property
    def stored_text(self):
        return self._findWork(self.storage["tab"])["text"]

    def _openStorage(self):
        if "work" in self.storage:
            self.storage |= {"tab": "old", ("old", "work"): {"text": self.storage.pop("work"), "time": 0}}
        own = None if self.is_new else self._findWork(self.storage.get("tab"))
        trained = [id for id in self._ids() if "run" in self._sizes(id)]
        return {"own": own, "is_lost": False, "latest": next(iter(trained + self._ids()), None)}

    def _findWork(self, id):
        if (about := self._about(id)) is None:
            return None
        found = {
            "id": id,
            "text": self.storage.get((id, "entry")),
            "name": "",
            "files": None,
            "frozen": None,
        } | about
        seen = self.storage.get(("seen", id), 0)
        return found | {"parts": list(self._sizes(id)), "is_open": False, "seen": seen}

    def _listWork(self):
        def item(id):
            sizes = self._sizes(id)
            others = {"size": sum(sizes.values()), "run_size": sizes.get("run", 0), "age": 0, "when": ""}
            return {"summary": None} | self._findWork(id) | others

        return {"items": list(map(item, self._ids())), "used": None, "quota": None, "is_persistent": True}

    def _kept(self, id, part):
        kept = self.storage.get(self._key(id, self._about(id) or {}, part))
        return kept and self.offer({"": kept[1]}) | {"files": kept[0]}

    def _hasFiles(self, key):
        return ("files", key) in self.storage

    def _keep(self, id, before, text, about, parts, is_present):
        old = self._about(id) or {}
        if old.get("time") != before:
            return None
        about = about | {"time": next(_clock), "name": old.get("name") or about["name"]}
        self.storage |= {(id, "entry"): text, (id, "about"): about}
        for part, files in parts.items():
            if files is None:
                del self.storage[id, part]
                continue
            self.storage[self._key(id, about, part)] = files["files"], self._blob_of(files)
        for part in ("work", "uploads"):
            self.storage.pop((id, part), None)
        self._drop_unused_files()
        if is_present:
            self._showWork(id)
        return about["time"]

    def _showWork(self, id):
        self.storage["tab"] = id
        self.storage.pop(("seen", id), None)

    def _renameWork(self, id, name):
        for key in {(id, "about"), (id, "work")} & self.storage.keys():
            self.storage[key] = self.storage[key] | {"name": name}

    def _deleteWork(self, id, time):
        if time is not None and (self._about(id) or {}).get("time") != time:
            return False
        for key in [key for key in self.storage if key[0] == id]:
            del self.storage[key]
        self._drop_unused_files()
        return True
