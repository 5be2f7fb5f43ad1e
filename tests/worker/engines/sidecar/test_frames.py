from stayline.domain.limits import MAX_IMAGES
from stayline_worker.engine import Config, Unit
from stayline_worker.engines.sidecar.frames import FrameQueue
from tests.support.clients.photos import encoded, prepared


def test_every_picture_of_the_largest_message_is_sent_in_its_order():
    pictures = [prepared("red", (width, 8)) for width in range(1, MAX_IMAGES + 1)]
    queue, sent = FrameQueue(()), []
    queue.add(pictures)
    while group := queue.next_group(Unit(Config("m"), b"")):
        sent += group
        queue.note_sent()
    assert sent == [encoded(picture.data) for picture in pictures]
