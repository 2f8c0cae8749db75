"""python ssh_server.py FOLDER PORT KEYS: serves git over SSH to the keys in that file, under a new host key.

Debian's OpenSSH server would start as a service of the machine when it is installed.
"""

import asyncio
import shlex
import subprocess
import sys
from pathlib import Path

import asyncssh

FOLDER, PORT, KEYS = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])


class Server(asyncssh.SSHServer):
    def public_key_auth_supported(self):
        return True

    def validate_public_key(self, username, key):
        return KEYS.exists() and key in asyncssh.read_public_key_list(KEYS)


async def run(client):
    program, path = shlex.split(client.command)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    git = await asyncio.create_subprocess_exec(program, FOLDER / path.lstrip("/"), **pipes)
    await client.redirect(git.stdin)
    await asyncio.gather(pass_on(git.stdout, client.stdout), pass_on(git.stderr, client.stderr))
    client.exit(await git.wait())


async def pass_on(reader, writer):
    while chunk := await reader.read(1 << 16):
        writer.write(chunk)


async def main():
    keys = [asyncssh.generate_private_key("ssh-ed25519")]
    options = {"server_factory": Server, "server_host_keys": keys, "process_factory": run, "encoding": None}
    await (await asyncssh.listen("127.0.0.1", PORT, **options)).wait_closed()


asyncio.run(main())
