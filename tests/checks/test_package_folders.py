"""A check finds the packages in the folders that the user's own settings name, and nothing else in their home."""

import pytest

from sidecar.sandbox.caches import cache_paths
from tests.checks.helpers import checked
from tests.support.toolchains import as_user, require
from tests.workspaces.helpers import put


@pytest.mark.slow
async def test_cargo_finds_crates_that_are_vendored_in_the_home_folder(layered):
    require(layered, "cargo", "rustc", "cc")
    crate = {
        "Cargo.toml": '[package]\nname = "dep"\nversion = "1.0.0"\n',
        "src/lib.rs": "pub const N: u8 = 2;\n",
        ".cargo-checksum.json": '{"files": {}}',
    }
    put(layered.home / "crates/dep", crate)
    settings = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\ndirectory = "{layered.home}/crates"\n'
    put(layered.home, {".cargo/config.toml": settings, "diary.txt": "mine"})
    manifest = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\ndep = "1"\n'
    put(layered.project, {"Cargo.toml": manifest, "src/main.rs": "fn main() { assert_eq!(dep::N, 1); }\n"})
    put(layered.project, {".gitignore": "target\n"})
    as_user(layered, "cargo build --offline")
    layered.make_repository()
    outcome = await checked(layered, "cargo run --offline && test ! -e ~/diary.txt", "sed -i s/1/2/ src/main.rs")

    assert outcome.check.status == "passed", outcome.check.output


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".npmrc", "cache=~/kept\n"),
        (".config/pnpm/rc", "store-dir={}\n"),
        (".yarnrc", 'yarn-offline-mirror "{}"\n'),
        (".yarnrc.yml", "cacheFolder: {}\n"),
        (".config/pip/pip.conf", "[global]\nfind-links = file://{}\n"),
        (".config/uv/uv.toml", 'find-links = ["{}"]\n'),
        (".config/pypoetry/config.toml", '[virtualenvs]\npath = "{}"\n'),
        (".config/go/env", "GOMODCACHE={}\n"),
        (".m2/settings.xml", "<settings><localRepository>{}</localRepository></settings>"),
    ],
)
def test_a_folder_that_a_setting_names_counts_as_a_cache(world, file, text):
    put(world.home, {"kept/a-1-py3-none-any.whl": "", file: text.format(world.home / "kept")})

    assert world.home / "kept" in cache_paths()


@pytest.mark.parametrize(
    ("folder", "text"), [("Downloads", "find-links = {}"), (".cache", "cache-dir = {}"), ("", "cache-dir = {}")]
)
def test_a_folder_that_holds_more_than_packages_does_not(world, folder, text):
    put(world.home / folder, {"a-1-py3-none-any.whl": "", "taxes.pdf": ""})
    put(world.home, {".config/pip/pip.conf": f"[global]\n{text.format(world.home / folder)}\n"})

    assert world.home / folder not in cache_paths()
