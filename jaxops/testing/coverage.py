def record(*a): pass
