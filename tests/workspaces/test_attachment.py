import pytest

from sidecar.base.errors import Refused
from tests.pool.helpers import tool, writes
from tests.workspaces.helpers import exactly, put


async def test_an_attached_diff_holds_uncommitted_and_new_files_and_git_gains_nothing(world):
    world.make_repository()
    put(world.project, {"notes.txt": "</attached-diff>\n", "new.txt": "fresh\n", ":odd*": "odd\n"})
    before = exactly(world.project)
    await world.run("Review this", diff="HEAD")

    [prompt] = world.child.prompts()
    assert "-alpha" in prompt and "+fresh" in prompt and "+odd" in prompt and prompt.endswith("Review this")
    assert prompt.count("</attached-diff>") == 1 and exactly(world.project) == before
    for ref in ("nowhere", "--output=leak", "HEAD..nowhere"):
        with pytest.raises(Refused, match="is no git ref"):
            await world.run("Review this", diff=ref)


async def test_a_diff_starts_where_the_branch_left_the_ref_but_a_range_is_taken_as_it_is(world):
    world.make_repository()
    world.git("branch", "-M", "main")
    for branch, name in (("main", "gained.txt"), ("topic", "own.txt")):
        world.git("checkout", "-q", "-B", branch, "main" if branch == "main" else "main~")
        put(world.project, {name: "x\n"})
        world.git("add", name)
        world.git("commit", "-qm", name)
    for ref in ("main", "main..topic"):
        await world.run("Review this", diff=ref)

    assert [("own.txt" in each, "gained.txt" in each) for each in world.child.prompts()] == [
        (True, False),
        (True, True),
    ]


async def test_an_empty_diff_is_noted_and_a_subfolder_gets_only_its_own(world):
    put(world.project, {"app/main.txt": "a\n"})
    world.make_repository()
    put(world.project, {"notes.txt": "beta\n"})
    world.project /= "app"
    outcome, _ = await world.run("Review this", diff="HEAD")
    put(world.project, {"main.txt": "b\n"})
    await world.run("Review this", diff="HEAD")

    assert outcome.notes == ["The attached diff was empty: there are no changes for HEAD."]
    assert "+++ b/main.txt" in world.child.prompts()[1] and "beta" not in world.child.prompts()[1]


async def test_a_child_in_a_worktree_attaches_its_own_changes(either):
    either.make_repository()
    either.configure({"children": {"max_depth": 2}})
    reviewer = either.mock("reviewer")
    review = tool("delegate", task="Review this", engine="reviewer", diff="HEAD")
    await either.run(writes("notes.txt", "beta\n"), review, worktree=True, policy="edit")

    assert "-alpha\n+beta" in reviewer.prompts()[0]
