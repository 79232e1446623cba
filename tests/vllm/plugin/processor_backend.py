from vllm.platforms.cpu import CpuPlatform


class Platform(CpuPlatform):
    @classmethod
    def get_attn_backend_cls(cls, *arguments, **keywords):
        return "processor_attention.Backend"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "processor_attention.Worker"
        super().check_and_update_config(vllm_config)
