"""Stands in for a package that conda-forge lacks. It only adds metrics about HTTP to vLLM's own."""


class Instrumentator:
    def __init__(self, **options):
        pass

    def add(self, *arguments, **options):
        return self

    instrument = expose = add
