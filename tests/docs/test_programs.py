"""Runs the manual's programs. CMake sets the variables that this reads."""

import os
import subprocess
import unittest

from manual import Program, programs

# What a program prints, if its page does not show that in a `text` block.
UNSHOWN = {
    "readme": "hello over shm\n",
    "event_loops": "timed out, then: hello\n",
    "rpc": "loaded hello\n",
    "streams": "bytes in order\n",
    "testing": "fenced every time\n",
    "ucx": "usage: greet HOST:PORT\n",  # it needs a peer
    "verbs": "usage: greet HOST:PORT\n",  # it needs a device and a peer
}


class Programs(unittest.TestCase):
    def expect_output(self, program: Program, transport: str) -> None:
        result = subprocess.run(
            [os.environ["BELAY_DOCS"], program.name],
            env={**os.environ, "BELAY_TRANSPORT": transport},
            capture_output=True,
            text=True,
            timeout=120,
        )
        expected = program.output or UNSHOWN.get(program.name, "")
        self.assertEqual(result.returncode, 2 if expected.startswith("usage:") else 0, result.stderr)
        self.assertEqual(result.stdout, expected)

    def test_each_prints_what_it_should(self) -> None:
        runnable = [program for program in programs() if program.runs]
        self.assertLessEqual(set(UNSHOWN), {program.name for program in runnable})
        for program in runnable:
            with self.subTest(program.name):
                if program.name in os.environ["BELAY_DOCS_LEFT_OUT"].split():
                    self.skipTest("a library that it needs is not installed")
                self.expect_output(program, "auto")

    def test_tutorial_prints_the_same_on_every_transport(self) -> None:
        (tutorial,) = (program for program in programs() if program.name == "tutorial")
        for transport in os.environ["BELAY_DOCS_TRANSPORTS"].split():
            with self.subTest(transport):
                self.expect_output(tutorial, transport)


if __name__ == "__main__":
    unittest.main()
