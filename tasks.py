from twinbench.tasks import ns

__all__ = ["ns"]
