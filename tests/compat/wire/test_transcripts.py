"""Plays each role of each transcript against the peer that BELAY_PEER names."""

import os
import socket
import unittest
from pathlib import Path

from peer import PATIENCE, TRANSPORTS, Peer, read_record
from record import FRAMES, STEPS
from transcript import ROLES, Playback, read_transcript

TRANSCRIPTS = sorted((Path(__file__).parent.parent / "0.1/wire").glob("*.txt"))


@unittest.skipUnless("tcp" in TRANSPORTS, "BELAY_TEST_TRANSPORTS lacks tcp")
class Transcripts(unittest.TestCase):
    def play_against(self, role: str, path: Path) -> None:
        transcript = read_transcript(path)
        settings = transcript.settings[role]
        playback = Playback(transcript)
        peer = Peer(os.environ["BELAY_PEER"], settings["scenario"], settings["transport"], settings["secret"])
        with peer.connected(role) as (process, connection):
            for record in transcript.records:
                if record.sender != role:
                    connection.sendall(playback.encode(record))
                    continue
                place = f"{path.name}:{record.line}: the {role}'s {record.name}"
                try:
                    data = read_record(connection)
                except (OSError, EOFError) as error:
                    self.fail(f"{place} did not come: {error}")
                self.assertTrue(data, f"{place} did not come: the {role} hung up")
                if difference := playback.difference(record, data):
                    self.fail(f"{place}: {difference}")
            if settings["exit"] != "never":
                connection.shutdown(socket.SHUT_WR)
                self.assertEqual(read_record(connection), b"", f"the {role} went on after the transcript")
                self.assertEqual(process.wait(PATIENCE), int(settings["exit"]))

    def test_each_role_does_as_recorded(self) -> None:
        for path in TRANSCRIPTS:
            for role in ROLES:
                with self.subTest(transcript=path.name, role=role):
                    self.play_against(role, path)

    def test_transcripts_have_all_that_tcp_carries(self) -> None:
        recorded = {record.name for path in TRANSCRIPTS for record in read_transcript(path).records}
        self.assertEqual({*STEPS, *FRAMES} - recorded, {"decline", "pages", "notify_target"})


if __name__ == "__main__":
    unittest.main()
