"""A list of machines that behaves as a cloud does: workers declare a GPU and start when asked for."""

from speaker_platform.cluster import own_machines


class Provider(own_machines.Provider):
    @classmethod
    def completed(cls, config):
        config = super().completed(config)
        types = config["available_node_types"]
        types[config["head_node_type"]] |= {"min_workers": 0, "max_workers": 0}
        workers = {"min_workers": 0, "max_workers": config["max_workers"]}
        types["gpu"] = {"node_config": {}, "resources": {"CPU": 1, "GPU": 1}, **workers}
        return config
