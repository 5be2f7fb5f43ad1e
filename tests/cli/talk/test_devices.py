from stayline_cli.talk.devices import Headset
from tests.support.sounds import noise, silence


def turn_over(headset, recorded):
    """What PortAudio does once per block. Return what the speaker got."""
    played = bytearray(len(recorded))
    headset.exchange(recorded, memoryview(played))
    return bytes(played)


async def test_it_records_and_plays_and_pads_with_silence():
    headset = Headset()
    headset.play("item", noise(30))
    assert turn_over(headset, noise(20, seed=1)) + turn_over(headset, silence(20)) == noise(30) + silence(10)
    assert await headset.recorded.get() == noise(20, seed=1)
    assert headset.stop_playing() is None


async def test_playback_stops_at_once_and_says_how_much_was_played():
    headset = Headset()
    headset.play("earlier", noise(20))
    headset.play("item", noise(500))
    turn_over(headset, silence(100))
    assert headset.stop_playing() == ("item", 80)
    assert turn_over(headset, silence(20)) == silence(20)
