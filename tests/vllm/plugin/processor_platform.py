"""Lets conda-forge's vLLM, which is built for CUDA, serve on the processor. The connector needs none."""


def register():
    return "processor_backend.Platform"
