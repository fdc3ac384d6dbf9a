"""Made-up secrets, and looking for them."""

TOKEN = "ghp_" + "Zq8Lm3Xc7Vb1Nn5Rt9Yw2Ke6Hs4Jd0PaUf3G"
PASSWORD = "plum-Tree-8841-walk"
ENV_FILE = f"# Ours\nDEBUG=1\nAPI_TOKEN={TOKEN}\nDATABASE_URL=postgres://shop:{PASSWORD}@db.example.org/shop\n"


def has_secret(text):
    return TOKEN in text or PASSWORD in text


def files_with_secrets(*folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    return [file for file in files if has_secret(file.read_bytes().decode("latin-1"))]


def notes_in(outcome):
    return "\n".join([*outcome.notes, *(outcome.ranking.notes if outcome.ranking else ())])
