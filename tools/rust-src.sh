# shellcheck shell=bash
# Sourced before `cargo -Zbuild-std`. Makes the standard library's source available, from rustup or
# else from conda-forge.

find_rust_source() {
    rustup component add rust-src 2>/dev/null && return
    local version prefix
    version=$(rustc --version | cut -d' ' -f2)
    prefix=${XDG_CACHE_HOME:-$HOME/.cache}/rclink/rust-src-$version
    # Cargo has no public way to name a source tree outside the toolchain.
    export __CARGO_TESTS_ONLY_SRC_ROOT=$prefix/lib/rustlib/src/rust/library
    [[ -d $__CARGO_TESTS_ONLY_SRC_ROOT ]] ||
        micromamba create -qy -p "$prefix" -c conda-forge --no-deps "rust-src=$version" >&2
}
find_rust_source
