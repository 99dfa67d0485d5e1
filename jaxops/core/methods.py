"""The base of Tensors and Variables. Its generated stub tells editors which ops are methods."""


class Methods:
    __slots__ = ()
