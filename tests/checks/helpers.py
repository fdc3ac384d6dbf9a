from tests.support.jail import shell


async def yes(ask):
    return True


async def checked(world, check, *lines, **options):
    """The outcome of a child that runs these lines in a worktree."""
    options = {"policy": "edit", "worktree": True, "retries": 0, "on_ask": yes} | options
    outcome, _ = await world.run(shell(*lines), {"say": "Done"}, check=check, **options)
    return outcome


def notes_of(outcome):
    return "\n".join([*outcome.notes, *(outcome.ranking.notes if outcome.ranking else ())])
