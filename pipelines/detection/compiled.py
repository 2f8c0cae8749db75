"""Jobs for Go, Rust and Make."""

from .folder import Draft, Folder, first

C, CXX = ("*.c",), ("*.cc", "*.cpp", "*.cxx")


def go(folder: Folder) -> Draft | None:
    if not folder.has("go.mod"):
        return None
    least = first(r"^go[ \t]+(1\.\d\d?(?:\.\d\d?)?)\b", folder.text("go.mod"))
    # The proxy sends a large module's download on to the last of these.
    hosts = ("proxy.golang.org", "sum.golang.org", "storage.googleapis.com")
    # conda-forge's Go has cgo turned on, and does not bring the compiler that it calls.
    packages = [f"go>={least}" if least else "go", "c-compiler"]
    wanted = "$(go list -f '{{.Dir}}/...' -m)" if folder.has("go.work") else "./..."
    steps = [f"go build {wanted}", f"go test -count=1 {wanted}"]
    return Draft(
        "Go", folder, packages, steps, hosts, cache=["~/go/pkg/mod", "~/.cache/go-build"], cache_key=["go.mod"]
    )


def rust(folder: Folder) -> Draft | None:
    if not folder.has("Cargo.toml"):
        return None
    pinned = first(r"""^(?:channel\s*=\s*["'])?(1\.\d{2,3})\b""", folder.text("rust-toolchain.toml", "rust-toolchain"))
    packages = [f"rust={pinned}" if pinned else "rust"]
    steps = ["cargo test --workspace" + " --locked" * folder.has("Cargo.lock")]
    hosts = ("index.crates.io", "static.crates.io")
    # Not `target`: Cargo goes by files' times, and could take another check-in's build for this one's.
    return Draft("Rust", folder, packages, steps, hosts, cache=["~/.cargo/registry"], cache_key=["Cargo.lock"])


def make(folder: Folder) -> Draft | None:
    if not folder.has(*(names := ("GNUmakefile", "makefile", "Makefile"))):
        return None
    packages = ["make", *["c-compiler"] * folder.has_any(*C), *["cxx-compiler"] * folder.has_any(*CXX)]
    rules = folder.text(*names)
    targets = [
        each
        for each in ("test", "tests", "check")
        if first(rf"^(?:[\w-]+ +)*({each})(?: +[\w-]+)* *::?(?![:=])", rules)
    ]
    return Draft("Make", folder, packages, ["make", *(f"make {each}" for each in targets[:1])], has_tests=bool(targets))
