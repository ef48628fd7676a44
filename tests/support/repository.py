"""A git repository around a lab's scripts."""

import subprocess


def make_repository(lab, remote):
    """Return its one commit."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=lab.work, env=lab.env, text=True).strip()

    git("init", "-q")
    git("-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "x", "--allow-empty")
    git("remote", "add", "origin", remote)
    git("pack-refs", "--all")
    return git("rev-parse", "HEAD")
