"""Create the peers' virtual environments, in SPARCLUR_PEERS or else ~/.cache/sparclur-peers."""

import argparse

from benchmarks.peers.environments import REQUIREMENTS, folder, install, installed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("peers", nargs="*", metavar="PEER", help=f"default: {' '.join(REQUIREMENTS)}")
    peers = parser.parse_args().peers or list(REQUIREMENTS)
    if set(peers) - set(REQUIREMENTS):
        parser.error(f"the peers are {', '.join(REQUIREMENTS)}")
    for peer in peers:
        if not installed(peer):
            install(peer)
        print(f"{peer} is in {folder(peer)}")


if __name__ == "__main__":
    main()
