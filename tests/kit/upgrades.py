"""The in-memory backend as a product that users upgrade, and whose kernels are kept."""

import contextlib

from tests.kit import memory as in_memory
from tests.kit import write
from twinbench.backends.base import Upgradable
from twinbench.backends.wsl import kept
from twinbench.core.home import Home

OLD, NEW = "2.6.3.0", "3.0.2.0"
OLD_KERNEL, NEW_KERNEL = f"linux-{OLD}", f"linux-{NEW}"
OLD_SIDE = f"kernel of {OLD}"


@contextlib.contextmanager
def upgradable(memory, home):
    """Yields the backend that replaces `memory` in the block. It has version OLD at first."""

    class Product(memory, Upgradable):
        version_kernel, update_hint = "kept:{}", "Start a new run."

        @classmethod
        def version(cls):
            return cls.facts["model.version"]

        @classmethod
        def upgrade(cls, version, release=""):
            cls.facts |= {"model.version": version, "kernel.release": release or f"linux-{version}"}
            kernel = write(home.parent / "tools" / "kernel", version)
            with Home() as opened:
                opened.claim()
                kept.Kept(opened, version).add_tools(kernel.parent, cls.facts["kernel.release"])

        def system(self, kernel=None):
            return {"model.version": self.version()}

        @contextlib.contextmanager
        def boot(self, job):
            with super().boot(job) as guest:
                if job.side.kernel:
                    guest.facts["kernel.release"] = job.side.kernel.release
                yield guest

        def way_back(self):
            return "There is no way back."

        releases = fetch_kernel = None

    Product.upgrade(OLD)
    with in_memory.in_force(Product):
        yield Product
