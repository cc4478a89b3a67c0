def cases(lib, F):
    return []
