"""What a large fleet costs, and how soon a node takes over; see docs/performance.md."""

import argparse

import growth
import takeover

PARTS = {"growth": growth.run, "takeover": takeover.run}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    add("--instances", type=int, default=100_000, help="takeovers have a tenth of them")
    add("--seconds", type=int, default=20, help="of watching each fleet, and of timing overrides")
    add("--letters", type=int, default=100_000, help="that wait during a takeover")
    add("--rounds", type=int, default=2, help="of four takeovers each")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    if options.instances < 2_000 or options.instances % 1_000:
        parser.error("--instances takes whole thousands, from 2000")
    if min(options.seconds, options.letters, options.rounds) < 1:
        parser.error("--seconds, --letters and --rounds are at least 1")
    for part in options.parts or PARTS:
        PARTS[part](options)


if __name__ == "__main__":
    main()
