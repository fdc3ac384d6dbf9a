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


def writing(files):
    """A step that writes these files. None deletes one."""
    code = f"""
for name, text in {files!r}.items():
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    if text is None:
        os.remove(name)
    else:
        with open(name, "w") as file:
            file.write(text)
"""
    return {"python": code}


async def judged(world, check, files, **options):
    """The outcome of a child that writes these files in a worktree."""
    options = {"policy": "edit", "worktree": True, "retries": 0, "on_ask": yes} | options
    outcome, _ = await world.run(writing(files), {"say": "Done"}, check=check, **options)
    return outcome


def rivals(world, **files):
    """One engine for each attempt, which writes its files."""
    for name, each in files.items():
        world.mock(name, always=[writing(each), {"say": "Done"}])
    return list(files)
