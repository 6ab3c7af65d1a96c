"""Describing an image as a software bill of materials (SBOM) in the SPDX 2.3 format."""

import itertools
import re
import time
from typing import Any
from urllib.parse import quote

from twinbench import __version__
from twinbench.image.tree import Entries, Tree
from twinbench.model.arch import ARCHES
from twinbench.model.lock import Lock
from twinbench.sources.imported import contents

_MODULE_CHECKSUM = "The checksum is of twinbench's plain tar of the module."
# The common SPDX identifiers. Any other name that a package declares becomes a LicenseRef.
_IDENTIFIERS = [
    "0BSD",
    "Apache-2.0",
    "Artistic-1.0",
    "Artistic-1.0-Perl",
    "Artistic-2.0",
    "BSD-1-Clause",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSD-4-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "FSFAP",
    "FSFUL",
    "FSFULLR",
    "ISC",
    "MIT",
    "MPL-1.1",
    "MPL-2.0",
    "OpenSSL",
    "PSF-2.0",
    "Unlicense",
    "X11",
    "Zlib",
    "blessing",
    "bzip2-1.0.6",
    "curl",
]
_GNU = ("GPL-1", "GPL-2", "GPL-3", "LGPL-2", "LGPL-2.1", "LGPL-3", "AGPL-3", "GFDL-1.2", "GFDL-1.3")
_LICENCES = {name.lower(): name for name in _IDENTIFIERS} | {"expat": "MIT"}
_GNU_ENDINGS = {"": "only", "-only": "only", "+": "or-later", "-or-later": "or-later"}
for _short, (_ending, _kind) in itertools.product(_GNU, _GNU_ENDINGS.items()):
    _full = _short if "." in _short else f"{_short}.0"
    _LICENCES |= {f"{name}{_ending}".lower(): f"{_full}-{_kind}" for name in (_short, _full)}


class _Document:
    """Collects the packages of an SPDX document, and the licences that SPDX has no identifier
    for.
    """

    def __init__(self) -> None:
        self.packages: list[dict[str, Any]] = []
        self.other_licences: dict[str, str] = {}

    def _licence(self, name: str) -> str:
        if name.lower() in _LICENCES:
            return _LICENCES[name.lower()]
        reference = "LicenseRef-" + re.sub(r"[^A-Za-z0-9.]+", "-", name.replace("+", "-or-later"))
        self.other_licences.setdefault(reference, name)
        return reference

    def _expression(self, declared: list[str]) -> str:
        """Returns an SPDX licence expression. All terms apply, and each may offer a choice with
        OR.
        """
        terms = []
        for term in declared:
            choices = sorted(
                {self._licence(n.strip()) for n in re.split(r"(?i) or ", term) if n.strip()}
            )
            terms.append(f"({' OR '.join(choices)})" if len(choices) > 1 else "".join(choices))
        return " AND ".join(sorted(set(filter(None, terms)))) or "NOASSERTION"

    def add(
        self, name: str, version: str, purl: str, licences: list[str], sha256: str | None
    ) -> dict[str, Any]:
        """Adds a package, and returns its entry. `sha256` is None for a package of the base."""
        reference = {"referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl"}
        package = {
            "SPDXID": f"SPDXRef-{len(self.packages)}-{re.sub(r'[^A-Za-z0-9.]+', '-', name)}",
            "name": name,
            "versionInfo": version,
            "downloadLocation": "NOASSERTION",
            "filesAnalyzed": False,
            "licenseDeclared": self._expression(licences),
            "externalRefs": [reference | {"referenceLocator": purl}],
        }
        if sha256:
            package["checksums"] = [{"algorithm": "SHA256", "checksumValue": sha256}]
        else:
            package["comment"] = "Part of the base archive."
        self.packages.append(package)
        return package


def _purl(kind: str, name: str, version: str, arch: str = "") -> str:
    """Returns a package URL, the standard identifier of a package in an SBOM."""
    purl = f"pkg:{kind}/{quote(name)}@{quote(version, safe='')}"
    return f"{purl}?arch={arch}" if arch else purl


def _terms(declared: str, separator: str) -> list[str]:
    """Splits a licence field into its terms. One with brackets or commas is kept whole."""
    return [declared] if "(" in declared or "," in declared else re.split(separator, declared)


def _add_base(document: _Document, lock: Lock, tree: Tree) -> None:
    asked, imported = lock.manifest.base, lock.imported
    if lock.base:
        purl = _purl("generic", "alpine-minirootfs", asked.version, lock.arch)
        document.add("alpine-minirootfs", asked.version, purl, [], lock.base.sha256)
    if not imported:
        return
    whole = imported.manifest or imported.layers[0]
    digest, name = f"sha256:{whole.sha256}", whole.name
    if imported.manifest:
        name = re.split("[:@]", asked.version.rpartition("/")[2])[0].lower()
    purl = _purl("oci" if imported.manifest else "generic", name, digest)
    system = contents.os_release(tree).get("PRETTY_NAME", "no named system")
    document.add(name, digest, purl, [], whole.sha256)["comment"] = (
        f"The base: {asked.version}, with {system}. Of its contents, only the packages that dpkg "
        "or apk recorded are listed."
    )
    if added := imported.busybox:
        purl = _purl("deb/debian", added.name, added.version, ARCHES[lock.arch])
        document.add(added.name, added.version, purl, ["GPL-2"], added.input.sha256)


def _vendor(lock: Lock, tree: Tree, usual: str) -> str:
    return lock.distro or quote(contents.os_release(tree).get("ID", usual), safe="")


def _add_apks(document: _Document, lock: Lock, tree: Tree) -> None:
    pinned = {package.name: package.input.sha256 for package in lock.packages}
    vendor = _vendor(lock, tree, "alpine")
    for record in contents.apk_records(tree):
        purl = _purl(f"apk/{vendor}", record.name, record.version, lock.arch)
        terms = _terms(record.fields.get("L", ""), r" AND |(?<!OR)(?<!WITH) (?!OR |WITH )")
        document.add(record.name, record.version, purl, terms, pinned.get(record.name))


def _add_debs(document: _Document, lock: Lock, tree: Tree) -> None:
    """Adds the Debian packages. Licences are known only from machine-readable copyright files."""
    listed: dict[tuple[str, str], tuple[str, str | None]] = {}
    for record in contents.dpkg_records(tree) if lock.imported else ():
        arch = record.get("Architecture", ARCHES[lock.arch])
        listed[record["Package"], arch] = record["Version"], None
    for package in lock.packages:
        arch = "all" if package.input.path.endswith("_all.deb") else ARCHES[lock.arch]
        listed[package.name, arch] = package.version, package.input.sha256
    vendor = _vendor(lock, tree, "debian")
    for (name, arch), (version, sha256) in listed.items():
        text = contents.text(tree, f"usr/share/doc/{name}/copyright")
        stated = re.findall(r"(?m)^License: *(\S.*?)\s*$", text)
        terms = [term for line in stated for term in _terms(line, r"(?i) and ")]
        document.add(name, version, _purl(f"deb/{vendor}", name, version, arch), terms, sha256)


def spdx(lock: Lock, image: Entries) -> dict[str, Any]:
    """Returns the SPDX document for a lock, ready for JSON. `image` holds its image's entries."""
    document, manifest, identity = _Document(), lock.manifest, lock.image.sha256
    purl = _purl("generic", manifest.name, identity)
    document.add(manifest.name, identity, purl, [], identity)
    tree = Tree()
    tree.nodes |= image
    _add_base(document, lock, tree)
    if lock.distro in ("alpine", ""):
        _add_apks(document, lock, tree)
    if lock.distro != "alpine":
        _add_debs(document, lock, tree)
    if lock.go and manifest.go:
        purl = _purl("golang", "stdlib", manifest.go.version)
        document.add("go", manifest.go.version, purl, ["BSD-3-Clause"], lock.go.sha256)
    for module in lock.go_modules:
        if module.part == "zip":
            purl = _purl("golang", module.path, module.version)
            added = document.add(module.path, module.version, purl, [], module.input.sha256)
            added["comment"] = f"go.sum: {module.h1}. {_MODULE_CHECKSUM}"
    whole, *parts = (package["SPDXID"] for package in document.packages)
    related = [("SPDXRef-DOCUMENT", "DESCRIBES", whole), *((whole, "CONTAINS", p) for p in parts)]
    return {
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": manifest.name,
        "documentNamespace": f"https://spdx.org/spdxdocs/twinbench-{identity}",
        "creationInfo": {
            "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "creators": [f"Tool: twinbench-{__version__}"],
        },
        "packages": document.packages,
        "hasExtractedLicensingInfos": [
            {"licenseId": key, "name": name, "extractedText": f"The package declares: {name}"}
            for key, name in sorted(document.other_licences.items())
        ],
        "relationships": [
            {"spdxElementId": one, "relationshipType": kind, "relatedSpdxElement": other}
            for one, kind, other in related
        ],
    }
