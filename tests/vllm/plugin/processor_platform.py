"""Lets conda-forge's vLLM, which is built for CUDA, serve on the processor. It has no part in the connector."""


def register():
    return "processor_backend.Platform"
