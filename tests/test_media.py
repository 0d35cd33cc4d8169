import json
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from avconflict.harness.base.errors import InputError
from avconflict.harness.media.clip import SAMPLE_RATE, Clip, even_picks
from avconflict.harness.media.container import MAX_BYTES, MAX_SECONDS
from avconflict.harness.media.inspection import MediaError, probe

MEDIA = Path(__file__).parent / "data" / "media"
PLAIN = MEDIA / "plain.mp4"
EXPECTED = json.loads((MEDIA / "expected.json").read_text(encoding="utf-8"))
FILES, TOLERANCE = EXPECTED["files"], EXPECTED["tolerance"]
CAUSES = {"truncated": "truncated", "empty": "empty", "html_not_media": "not media"}
NOTES = {
    "no_audio_track": ["there is no audio track"],
    "no_video_track": ["there is no video track"],
    "variable_frame_rate": ["the frame rate varies"],
    "audio_starts_late": ["the sound starts late"],
    "audio_shorter_than_video": ["the sound is shorter than the picture"],
    "silent_audio": ["the sound is silent"],
    # This shows only in what is decoded.
    "frames_repeated": [],
}
LONG = 120
X264 = {"x264-params": "keyint=10:bframes=3:b-adapt=0:scenecut=0"}
OPEN_X264 = {"x264-params": X264["x264-params"] + ":open-gop=1"}
X265 = {"x265-params": "keyint=10:log-level=none:pools=none:frame-threads=1"}
ENCODINGS = {
    "closed.mp4": {},
    "open.mp4": {"options": OPEN_X264},
    "hevc.mp4": {"codec": "libx265", "options": X265},
    "open.mkv": {"options": OPEN_X264},
    "offset.ts": {"start": 90_000},
    "h264.avi": {},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "10", "bf": "2"}},
    "raw.h264": {},
}


def files_with(field):
    return [name for name, expected in FILES.items() if expected[field]]


def counter(frame):
    height, width, _ = frame.shape
    return sum(int(frame[height // 4, (2 * bar + 1) * width // 16, 0] > 127) << (7 - bar) for bar in range(8))


def write_video(path, codec="libx264", options=X264, frames=LONG, start=0, rate=30):
    texture = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, width=64, height=48, options=options)
        for number in range(frames):
            picture = np.roll(texture, number, axis=1)
            picture[:24] = 255 * np.unpackbits(np.uint8(number)).repeat(8)[:, None]
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = start + number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def copy_video(source, target, adjust=lambda stream: None, skip=0):
    with av.open(source) as reader, av.open(target, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        adjust(stream)
        for packet in list(reader.demux(video=0))[skip:-1]:
            packet.stream = stream
            writer.mux(packet)
    return target


def decode_everything(path):
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def packet_spans(path, kind):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(**{kind: 0}) if packet.size]


def overwrite(source, target, start, replacement):
    data = bytearray(source.read_bytes())
    data[start : start + len(replacement)] = replacement
    target.write_bytes(data)
    return target


@pytest.fixture(scope="module")
def long_clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    return {name: write_video(folder / name, **encoding) for name, encoding in ENCODINGS.items()}


@pytest.mark.parametrize("name", files_with("error"))
def test_a_bad_file_is_refused_with_its_name_and_the_cause(name):
    with pytest.raises(MediaError) as caught:
        probe(MEDIA / name)
    path, cause = str(caught.value).split(": ", 1)
    assert path == str(MEDIA / name)
    assert CAUSES[FILES[name]["error"]] in cause


@pytest.mark.parametrize("name", [name for name in FILES if not FILES[name]["error"]])
def test_tracks_and_notes(name):
    info, expected = probe(MEDIA / name), FILES[name]
    assert (info.video is None, info.audio is None) == (expected["video"] is None, expected["audio"] is None)
    assert list(info.notes) == [phrase for note in expected["notes"] for phrase in NOTES[note]]


@pytest.mark.parametrize("name", files_with("video"))
def test_frames(name):
    clip, expected = Clip(MEDIA / name), FILES[name]["video"]
    video, width, height = clip.info.video, expected["width"], expected["height"]
    assert (video.frames, video.width, video.height) == (expected["frames"], width, height)
    assert (len(video.times), video.times[0]) == (video.frames, 0)
    for count in (8, 16):
        frames = clip.even_frames(count)
        assert (frames.shape, frames.dtype) == ((count, height, width, 3), np.uint8)
        assert [counter(frame) for frame in frames] == expected[f"counters_{count}"]
        blocks = frames[:, 3 * height // 4, [(2 * block + 1) * width // 8 for block in range(4)]]
        assert np.abs(blocks - np.array(EXPECTED["colours"])).max() <= TOLERANCE["colour_levels"]


def test_times_follow_a_varying_rate():
    times = probe(MEDIA / "variable_rate.mp4").video.times
    picks = np.searchsorted(times, (np.arange(8) + 0.5) / 2, side="right") - 1
    assert picks.tolist() == FILES["variable_rate.mp4"]["video"]["counters_8_by_time"]


@pytest.mark.parametrize("name", files_with("audio"))
def test_sound(name):
    clip, expected = Clip(MEDIA / name), FILES[name]["audio"]
    sound, audio = clip.sound(), clip.info.audio
    assert (sound.ndim, sound.dtype) == (1, np.int16)
    for seconds in (audio.seconds, len(sound) / SAMPLE_RATE):
        assert seconds == pytest.approx(expected["track_seconds"], abs=TOLERANCE["track_seconds"])
    assert audio.starts_at == pytest.approx(expected["track_starts_at"], abs=TOLERANCE["beep_seconds"])
    if expected["beep_in_track"] is None:
        assert not sound.any()
        return
    wave = sound / 32768
    onset = np.argmax(np.abs(wave) > expected["beep_amplitude"] / 2)
    beep = onset / SAMPLE_RATE
    assert beep == pytest.approx(expected["beep_in_track"], abs=TOLERANCE["beep_seconds"])
    assert audio.starts_at + beep == pytest.approx(expected["beep_on_timeline"], abs=TOLERANCE["beep_seconds"])
    amplitude = np.sqrt(2 * np.mean(wave[onset + 800 : onset + 2400] ** 2))
    assert amplitude == pytest.approx(expected["beep_amplitude"], rel=TOLERANCE["beep_amplitude_relative"])


def test_fingerprints_find_shared_tracks():
    for names in EXPECTED["same_video_packets"]:
        assert len({probe(MEDIA / name).video.fingerprint for name in names}) == 1
    for names in EXPECTED["same_packets_but_different_frames"]:
        assert len({probe(MEDIA / name).video.fingerprint for name in names}) == len(names)
    assert Clip(PLAIN).sound_key == Clip(MEDIA / "audio_only.m4a").sound_key


def test_equal_keys_mean_equal_content():
    seen = {}
    for replaced in (False, True):
        for name in files_with("video"):
            clip = Clip(MEDIA / name, blank=replaced)
            frames = clip.frames(range(clip.info.video.frames))
            assert np.array_equal(seen.setdefault(clip.picture_key, frames), frames), name
        for name in files_with("audio"):
            clip = Clip(MEDIA / name, mute=replaced)
            sound = clip.sound()
            assert np.array_equal(seen.setdefault(clip.sound_key, sound), sound), name


@pytest.mark.parametrize(("degrees", "mirror"), [(90, False), (0, True), (90, True), (270, True)])
def test_orientation_changes_the_frames_and_the_key(tmp_path, degrees, mirror):
    path = copy_video(PLAIN, tmp_path / "a.mp4", lambda stream: stream.set_display_rotation(degrees, hflip=mirror))
    turned = np.rot90(Clip(PLAIN).frames([5])[0], degrees // 90)
    assert np.array_equal(Clip(path).frames([5])[0], turned[:, ::-1] if mirror else turned)
    assert Clip(path).picture_key != Clip(PLAIN).picture_key


def test_a_colour_tag_in_the_container_changes_the_key(tmp_path):
    path = copy_video(PLAIN, tmp_path / "a.mkv", lambda stream: setattr(stream.codec_context, "colorspace", 1))
    assert not np.array_equal(Clip(path).frames([0]), Clip(PLAIN).frames([0]))
    assert Clip(path).picture_key != Clip(PLAIN).picture_key


@pytest.mark.parametrize("name", ENCODINGS)
def test_seeking_equals_decoding_everything(long_clips, name):
    clip, everything = Clip(long_clips[name]), decode_everything(long_clips[name])
    assert [counter(frame) for frame in everything] == list(range(LONG))
    assert (clip.info.video.frames, clip.info.video.fps) == (LONG, pytest.approx(30, rel=1e-3))
    assert clip.info.notes == ("there is no audio track",)

    @settings(derandomize=True, max_examples=20, deadline=None, database=None)
    @given(st.lists(st.integers(0, LONG - 1), max_size=8))
    @example(list(range(LONG)))
    def check(indices):
        assert np.array_equal(clip.frames(indices), everything[indices])

    check()


def test_a_recording_that_begins_between_keyframes_starts_at_the_next(long_clips, tmp_path):
    clip = Clip(copy_video(long_clips["offset.ts"], tmp_path / "late.ts", skip=3))
    assert clip.info.video.frames == LONG - 10
    assert [counter(frame) for frame in clip.frames([0, 55])] == [10, 65]


def test_tags_need_not_be_utf8(tmp_path):
    path = overwrite(PLAIN, tmp_path / "a.mp4", PLAIN.read_bytes().index(b"VideoHandler"), b"Vid\xe9o")
    assert np.array_equal(Clip(path).even_frames(8), Clip(PLAIN).even_frames(8))


@pytest.mark.parametrize("name", ["closed.mp4", "h264.avi", "mpeg4.avi"])
def test_damage_to_the_picture_is_an_error(long_clips, tmp_path, name):
    start, size = max(packet_spans(long_clips[name], "video")[45:55], key=lambda span: span[1])
    clip = Clip(overwrite(long_clips[name], tmp_path / name, start + size // 2, bytes(size // 2)))
    with pytest.raises(MediaError, match="damaged"):
        clip.frames([55])


def test_a_broken_hevc_slice_header_is_an_error(long_clips, tmp_path):
    # HEVC slice data has no checksum and zeros there can decode as a valid picture, so the header is hit.
    start, size = max(packet_spans(long_clips["hevc.mp4"], "video")[45:55], key=lambda span: span[1])
    clip = Clip(overwrite(long_clips["hevc.mp4"], tmp_path / "a.mp4", start + 6, b"\x01" * (size - 6)))
    with pytest.raises(MediaError, match="damaged"):
        clip.frames([55])


def test_a_frame_lost_from_an_avi_is_an_error(long_clips, tmp_path):
    start, _ = packet_spans(long_clips["h264.avi"], "video")[52]
    with pytest.raises(MediaError, match="its index lists are missing"):
        probe(overwrite(long_clips["h264.avi"], tmp_path / "a.avi", start - 8, bytes(8)))


def test_frames_past_a_later_keyframe_skip_the_damage(long_clips, tmp_path):
    intact = long_clips["closed.mp4"]
    start, size = packet_spans(intact, "video")[50]
    clip = Clip(overwrite(intact, tmp_path / "a.mp4", start, b"\xff" * size))
    assert np.array_equal(clip.frames([45, 65]), Clip(intact).frames([45, 65]))
    with pytest.raises(MediaError, match="damaged"):
        clip.frames([50])


def test_damage_to_the_sound_is_an_error(tmp_path):
    start, size = packet_spans(PLAIN, "audio")[18]
    clip = Clip(overwrite(PLAIN, tmp_path / "a.mp4", start, b"\x55" * size))
    with pytest.raises(MediaError, match="damaged"):
        clip.sound()


def test_a_file_cut_between_packets_is_truncated(tmp_path):
    start, _ = packet_spans(PLAIN, "video")[-1]
    (tmp_path / "a.mp4").write_bytes(PLAIN.read_bytes()[:start])
    with pytest.raises(MediaError, match="truncated"):
        probe(tmp_path / "a.mp4")


def test_mute_and_blank_each_replace_one_track():
    plain, mute, blank = Clip(PLAIN), Clip(PLAIN, mute=True), Clip(PLAIN, blank=True)
    np.testing.assert_array_equal(mute.sound(), np.zeros_like(plain.sound()), strict=True)
    np.testing.assert_array_equal(blank.even_frames(8), np.zeros_like(plain.even_frames(8)), strict=True)
    assert mute.picture_key == plain.picture_key != blank.picture_key
    assert blank.sound_key == plain.sound_key != mute.sound_key
    assert mute.sound_key == Clip(MEDIA / "swapped_audio.mp4", mute=True).sound_key
    assert blank.picture_key == Clip(MEDIA / "av1.mp4", blank=True, reader="decord").picture_key


def test_a_missing_track_is_not_replaced_unasked():
    with pytest.raises(MediaError, match="no audio track"):
        Clip(MEDIA / "no_audio.mp4").sound()
    with pytest.raises(MediaError, match="no video track"):
        Clip(MEDIA / "audio_with_cover.m4a").frames([0])
    assert np.array_equal(Clip(MEDIA / "no_audio.mp4", mute=True).sound(), np.zeros(4 * SAMPLE_RATE))


@pytest.mark.parametrize("index", [-1, 40])
def test_an_index_must_be_in_the_clip(index):
    with pytest.raises(IndexError):
        Clip(PLAIN).frames([index])


def test_even_picks_round_halves_up():
    assert even_picks(9, 8) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert even_picks(1, 3) == [0, 0, 0]


@pytest.mark.parametrize("name", ["plain.mp4", "bt709.mp4", "rotated_90.mp4", "three_frames.mp4", "vp9_opus.webm"])
def test_frames_equal_decords(name):
    pytest.importorskip("decord")
    ours, theirs = Clip(MEDIA / name), Clip(MEDIA / name, reader="decord")
    assert np.array_equal(ours.even_frames(16), theirs.even_frames(16))
    assert ours.picture_key != theirs.picture_key


def test_decord_is_refused_where_it_miscounts():
    pytest.importorskip("decord")
    with pytest.raises(MediaError, match="40 frames where 35"):
        Clip(MEDIA / "cut_by_copy.mp4", reader="decord").even_frames(8)


def test_an_absent_or_unknown_reader_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "decord", None)
    with pytest.raises(InputError, match=r"pip install '\.\[decord\]'"):
        Clip(PLAIN, reader="decord").frames([0])
    with pytest.raises(InputError, match="pyav, decord"):
        Clip(PLAIN, reader="opencv")


def test_a_path_must_be_a_file(tmp_path):
    with pytest.raises(MediaError, match="no such file"):
        probe(tmp_path / "absent.mp4")
    with pytest.raises(MediaError, match="not a regular file"):
        probe(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile part.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\npart.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_list_of_other_files_is_not_followed(long_clips, tmp_path, name, text):
    shutil.copy(long_clips["offset.ts"], tmp_path / "part.ts")
    (tmp_path / name).write_text(text)
    assert len(decode_everything(tmp_path / name)) == LONG
    with pytest.raises(MediaError, match="not media"):
        probe(tmp_path / name)


def test_a_path_that_looks_like_a_url_is_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(PLAIN, "concat:other.mp4")
    assert probe(Path("concat:other.mp4")) == probe(PLAIN)


def test_the_limit_on_size(tmp_path):
    with (tmp_path / "a.mp4").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(MediaError, match="limit of 32 GiB"):
        probe(tmp_path / "a.mp4")


def test_the_limit_on_length(tmp_path):
    path = write_video(tmp_path / "a.mp4", frames=MAX_SECONDS // 100 + 1, rate=Fraction(1, 100))
    with pytest.raises(MediaError, match="limit of 7,200 s"):
        probe(path)


@pytest.mark.parametrize(("limit", "unit"), [("MAX_PIXELS", "pixels"), ("MAX_PACKETS", "packets")])
def test_the_limits_on_pixels_and_packets(monkeypatch, limit, unit):
    monkeypatch.setattr(f"avconflict.harness.media.inspection.{limit}", 50)
    with pytest.raises(MediaError, match=f"limit of 50 {unit}"):
        probe(PLAIN)
