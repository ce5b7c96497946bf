"""The annotations of `tests.exports` in further layouts, and video in further containers."""

import base64
import io
import itertools
import struct
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tests.exports import CLASSES, KEYS, H, W, boxes, classes_json, coco_document, frame, save, text, truth

PATIENTS = ("video01", "video02", "video03")


def corners(box):
    _, top, left, bottom, right = box
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def video(path, frames, *, codec="ffv1", container=None, pixels="bgr0", aspect=1, rate=25):
    """Write (H, W, 3) frames, without loss by default."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format=container) as file:
        stream = file.add_stream(codec, rate=rate)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pixels
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for picture in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        file.mux(stream.encode())
    return path


def dicom_video(path, stream, syntax="102", fragment=1 << 30):
    """Wrap a video's bytes, after a sequence of undefined length, in fragments of an even size."""

    def uid(number, value):
        value += b"\0" * (len(value) % 2)
        return struct.pack("<HH2sH", 2, number, b"UI", len(value)) + value

    def item(content):
        return struct.pack("<HHI", 0xFFFE, 0xE000, len(content)) + content

    meta = uid(2, b"1.2.840.10008.5.1.4.1.1.77.1.1.1") + uid(16, f"1.2.840.10008.1.2.4.{syntax}".encode())
    end, stream = struct.pack("<HHI", 0xFFFE, 0xE0DD, 0), stream + b"\0" * (len(stream) % 2)
    parts = [bytes(128), b"DICM", struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(meta)), meta]
    parts += [struct.pack("<HH2sxxi", 8, 0x2218, b"SQ", -1), item(b""), end]
    parts += [struct.pack("<HH2sxxi", 0x7FE0, 0x10, b"OB", -1), item(b"")]
    parts += [item(stream[start : start + fragment]) for start in range(0, len(stream), fragment)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join([*parts, end]))
    return path


def cvat_shape(box, attributes=""):
    """The liver as a polygon, and the gallbladder as a mask with a margin of one pixel, on a higher layer."""
    value, top, left, bottom, right = box
    if value == 1:
        return f'<polygon {attributes} points="{";".join(f"{x}.00,{y}.00" for x, y in corners(box))}" z_order="0"/>'
    region = np.pad(np.ones((bottom - top, right - left), int), 1)
    runs = ", ".join(str(len(list(run))) for _, run in itertools.groupby(region.ravel()))
    place = f'left="{left - 1}" top="{top - 1}" width="{region.shape[1]}" height="{region.shape[0]}"'
    return f'<mask {attributes} rle="{runs}" {place} z_order="1"/>'


def cvat_image(number, name, key, attributes=""):
    shapes = "".join(cvat_shape(box, f'label="{CLASSES[box[0] - 1]}"') for box in boxes(key)[::-1])
    return f'<image id="{number}" name="{name}" {attributes} width="{W}" height="{H}">{shapes}</image>\n'


def cvat_tracks(patient, numbers, attributes=""):
    """A track for each class, which leaves the picture on the frame after its last."""
    tracks = ""
    for place, name in enumerate(CLASSES):
        states = [(numbers[0], 0, 0), (numbers[1], 1, 0), (2 * numbers[1] - numbers[0], 1, 1)]
        shapes = (
            cvat_shape(boxes((patient, index))[place], f'frame="{number}" keyframe="1" outside="{outside}"')
            for number, index, outside in states
        )
        tracks += f'<track label="{name}" {attributes}>{"".join(shapes)}</track>\n'
    return tracks


def cvat_task(number, name, *, start=0, step=1, size=2, source="", subset="default"):
    return (
        f"<task><id>{number}</id><name>{name}</name><size>{size}</size><mode>interpolation</mode>"
        f"<subset>{subset}</subset><start_frame>{start}</start_frame><frame_filter>step={step}</frame_filter>"
        f"<original_size><width>{W}</width><height>{H}</height></original_size><source>{source}</source></task>"
    )


def cvat_document(path, meta, body):
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>'
    return text(path, f"{head}<meta>{meta}</meta>\n{body}</annotations>")


def cvat_for_images(root):
    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in CLASSES)
    for key in KEYS:
        save(root / "images/{}/f{}.png".format(*key), frame(key))
    body = "".join(cvat_image(number, "{}/f{}.png".format(*key), key) for number, key in enumerate(KEYS))
    cvat_document(root / "annotations.xml", f"<job><mode>annotation</mode><labels>{labels}</labels></job>", body)
    return root


def cvat_project_for_images(root):
    """Each task takes frames 4 and 7 of its video, and so 4 + 2 * 3 numbers."""
    tasks, body = "", ""
    for task, patient in enumerate(PATIENTS):
        tasks += cvat_task(task + 20, patient, start=4, step=3)
        for index, number in enumerate((10 * task + 4, 10 * task + 7)):
            save(root / f"images/default/frame_{number:06d}.PNG", frame((patient, index)))
            body += cvat_image(number, f"frame_{number:06d}", (patient, index), f'task_id="{task + 20}"')
    cvat_document(root / "annotations.xml", f"<project><tasks>{tasks}</tasks></project>", body)
    return root


def cvat_project_for_video(root):
    """The numbers run on through the tasks of a subset, and start again in the next."""
    tasks, body = "", ""
    for task, (patient, first, subset) in enumerate(
        zip(PATIENTS, (0, 2, 0), ("Train", "Train", "Validation"), strict=True)
    ):
        tasks += cvat_task(task, patient, source=f"op{task}.mkv", subset=subset)
        body += cvat_tracks(patient, (first, first + 1), f'task_id="{task}"')
        video(root / f"videos/op{task}.mkv", [frame((patient, 0)), frame((patient, 1))])
    cvat_document(root / "annotations.xml", f"<project><tasks>{tasks}</tasks></project>", body)
    return root


def cvat_tasks_for_video(root):
    for task, patient in enumerate(PATIENTS):
        for index in (0, 1):
            save(root / f"export {task}/images/frame_00000{index}.PNG", frame((patient, index)))
        cvat_document(root / f"export {task}/annotations.xml", cvat_task(task, patient), cvat_tracks(patient, (0, 1)))
    return root


def coco_for_each_video(root):
    """Two come with their frames, and one with its video."""
    for task, patient in enumerate(PATIENTS):
        document = coco_document()
        document["images"] = document["images"][2 * task : 2 * task + 2]
        document["annotations"] = [entry for entry in document["annotations"] if entry["image_id"] // 2 == task]
        for index, image in enumerate(document["images"]):
            image["file_name"] = f"frame_00000{index}.PNG"
            if task < 2:
                save(root / patient / "images/default" / image["file_name"], frame((patient, index)))
        text(root / patient / "annotations/instances_default.json", document)
    video(root / "video03/recording.mkv", [frame(key) for key in KEYS[4:]])
    return root


def coco_panoptic(root):
    document = coco_document() | {"annotations": []}
    for number, key in enumerate(KEYS):
        save(root / "images/{}/f{}.png".format(*key), frame(key))
        colours = np.array([(0, 0, 0), (7, 7, 7), (number, 1, 0)], np.uint8)
        save(root / f"annotations/panoptic_all/{number}.png", colours[truth(key)])
        segments = [{"id": 0x070707, "category_id": 90}, {"id": 256 + number, "category_id": 180}]
        document["annotations"].append({"image_id": number, "file_name": f"{number}.png", "segments_info": segments})
    text(root / "annotations/panoptic_all.json", document)
    return root


def uploaded(key):
    return "a1b2c3d{}-{}_f{}.png".format(KEYS.index(key), *key)


def label_studio_coco(root):
    """It names each frame by its place on the server."""
    document = coco_document()
    for key, image in zip(KEYS, document["images"], strict=True):
        image["file_name"] = f"../../home/me/label-studio/media/upload/3/{uploaded(key)}"
        save(root / "images" / uploaded(key), frame(key))
    text(root / "result.json", document)
    return root


def brush(region, literal=False):
    """Pack RGBA as Label Studio does, with counts of 3, 4, 8 or 16 bits."""
    values = np.repeat(region.ravel() * 255, 4)
    bits = f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for value, run in itertools.groupby(values.tolist()):
        count = len(list(run))
        size = next(size for size, width in enumerate((3, 4, 8, 16)) if count <= 1 << width)
        repeats = count > 30 or not literal
        bits += f"{repeats:d}{size:02b}{count - 1:0{(3, 4, 8, 16)[size]}b}" + f"{value:08b}" * (1 if repeats else count)
    bits += "0" * (-len(bits) % 8)
    return [int(bits[start : start + 8], 2) for start in range(0, len(bits), 8)]


def label_studio_tasks():
    """Polygons, and brushes whose label is an item of its own."""
    tasks = []
    for key in KEYS:
        result, size = [], {"original_width": W, "original_height": H}
        for box in boxes(key)[::-1]:
            name = CLASSES[box[0] - 1]
            if key[1]:
                value = {"format": "rle", "rle": brush(truth(key) == box[0], literal=True)}
                result += [{"id": name, "type": "brush", "value": value, **size}]
                result += [{"id": name, "type": "labels", "value": value | {"labels": [name]}, **size}]
            else:
                value = {"points": [[100 * x / W, 100 * y / H] for x, y in corners(box)], "polygonlabels": [name]}
                result += [{"id": name, "type": "polygonlabels", "value": value, **size}]
        annotations = [{"id": 1, "result": result, "was_cancelled": False, "updated_at": "2026-02-01T10:00:00Z"}]
        tasks.append(
            {"id": len(tasks), "annotations": annotations, "data": {"image": f"/data/upload/3/{uploaded(key)}"}}
        )
    return tasks


def label_studio(root):
    """Beside it are the frames as they were before the upload."""
    for key in KEYS:
        save(root / "frames/{}_f{}.png".format(*key), frame(key))
    text(root / "project-3-at-2026-02-01.json", label_studio_tasks())
    return root


def labelme(root):
    for key in KEYS:
        shapes = []
        for value, top, left, bottom, right in boxes(key):
            shape = {"points": corners((value, top, left, bottom - 1, right - 1)), "shape_type": "polygon"}
            if key[1]:
                Image.new("L", (right - left, bottom - top), 1).save(png := io.BytesIO(), "PNG")
                points = [[left, top], [right - 1, bottom - 1]]
                shape = {"points": points, "shape_type": "mask", "mask": base64.b64encode(png.getvalue()).decode()}
            shapes.append({"label": CLASSES[value - 1], **shape})
        save(root / "images/{}/f{}.png".format(*key), frame(key))
        written = "..\\..\\images\\{}\\f{}.png".format(*key) if key[1] else "C:\\elsewhere\\f0.png"
        document = {"version": "5.4.1", "shapes": shapes, "imagePath": written, "imageHeight": H, "imageWidth": W}
        text(root / "annotations/{}/f{}.json".format(*key), document)
    return root


def yolo(root):
    """As Roboflow exports it."""
    text(root / "data.yaml", "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['liver', 'gallbladder']\n")
    for number, key in enumerate(KEYS):
        split, name = "valid" if key[0] == "video03" else "train", "{}_f{}_png.rf.{:032x}".format(*key, number)
        save(root / split / "images" / f"{name}.png", frame(key))
        lines = (f"{box[0] - 1} " + " ".join(f"{x / W:.6f} {y / H:.6f}" for x, y in corners(box)) for box in boxes(key))
        text(root / split / "labels" / f"{name}.txt", "\n".join(reversed(list(lines))))
    return root


def roboflow_masks(root):
    for number, key in enumerate(KEYS):
        folder, name = (
            root / ("valid" if key[0] == "video03" else "train"),
            "{}_f{}_png.rf.{:032x}".format(*key, number),
        )
        save(folder / f"{name}.png", frame(key))
        save(folder / f"{name}_mask.png", truth(key))
        text(folder / "_classes.csv", "Pixel Value, Class\n0, background\n1, liver\n2, gallbladder")
    text(root / "README.roboflow.txt", "Exported")
    return root


def _palette(key):
    image = Image.fromarray(truth(key)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    return image


def voc(root):
    """As LabelMe converts to it. Half of the masks have been saved again in RGB."""
    text(root / "class_names.txt", "_background_\nliver\ngallbladder\n")
    for key in KEYS:
        save(root / "JPEGImages/{}_f{}.png".format(*key), frame(key))
        save(root / "SegmentationClass/{}_f{}.png".format(*key), _palette(key).convert(("P", "RGB")[key[1]]))
        save(root / "SegmentationObject/{}_f{}.png".format(*key), frame(key))
    text(root / "ImageSets/Segmentation/val.txt", "video03_f0\nvideo03_f1\n")
    return root


def davis(root):
    classes_json(root)
    for key in KEYS:
        save(root / "JPEGImages/480p/{}/0000{}.png".format(*key), frame(key))
        save(root / "Annotations/480p/{}/0000{}.png".format(*key), _palette(key))
    text(root / "ImageSets/2017/val.txt", "video03\n")
    return root


def sam2_by_object(root):
    classes_json(root)
    for key in KEYS:
        save(root / "JPEGImages/{}/0000{}.png".format(*key), frame(key))
        for value in (1, 2):
            save(root / f"Annotations/{key[0]}/00{value}/0000{key[1]}.png", (truth(key) == value) * np.uint8(255))
    return root


def youtube_vos(root):
    """The objects' numbers differ from video to video."""
    videos = {}
    for key in KEYS:
        numbers = (2, 1) if key[0] == "video02" else (1, 2)
        videos[key[0]] = {"objects": {n: {"category": name} for n, name in zip(numbers, CLASSES, strict=True)}}
        save(root / "JPEGImages/{}/0000{}.png".format(*key), frame(key))
        save(root / "Annotations/{}/0000{}.png".format(*key), np.array((0, *numbers), np.uint8)[truth(key)])
    text(root / "meta.json", {"videos": videos})
    return root


def nnunet(root):
    labels = {"background": 0, "liver": 1, "gallbladder": 2, "ignore": 3}
    text(root / "dataset.json", {"channel_names": {"0": "R", "1": "G", "2": "B"}, "labels": labels, "numTraining": 4})
    for key in KEYS:
        ending = "Ts" if key[0] == "video03" else "Tr"
        save(root / f"images{ending}" / "{}_{}_0000.png".format(*key), frame(key))
        save(root / f"labels{ending}" / "{}_{}.png".format(*key), truth(key))
    return root


def endovis2018(root):
    release, colours = root / "miccai_challenge_2018_release_1", [(0, 0, 0), (255, 55, 0), (0, 255, 125)]
    names = ("background-tissue", *CLASSES)
    text(release / "labels.json", [{"name": name, "color": colours[n], "classid": n} for n, name in enumerate(names)])
    for key in KEYS:
        sequence, name = release / f"seq_{key[0][-2:]}", f"frame00{key[1]}.png"
        save(sequence / "left_frames" / name, frame(key))
        save(sequence / "right_frames" / name, frame(key)[::-1])
        painted = np.array(colours, np.uint8)[truth(key)]
        save(sequence / "labels" / name, painted * (key != KEYS[1]))
    save(release / "repairs/seq_01_frame001.png", np.array(colours, np.uint8)[truth(KEYS[1])])
    return root


def ground_truth_folder(root):
    classes_json(root)
    for key in KEYS:
        save(root / "{}/images/{}.png".format(*key), frame(key))
        save(root / "{}/groundtruth/{}_gt.png".format(*key), truth(key))
    return root


def tiff_stacks(root):
    classes_json(root)
    for first, second in zip(KEYS[::2], KEYS[1::2], strict=True):
        for folder, draw in (("images", frame), ("masks", truth)):
            save(
                root / folder / f"{first[0]}.tif",
                draw(first),
                save_all=True,
                append_images=[Image.fromarray(draw(second))],
            )
    return root


WRITERS = (
    cvat_for_images,
    cvat_project_for_images,
    cvat_project_for_video,
    cvat_tasks_for_video,
    coco_for_each_video,
    coco_panoptic,
    label_studio_coco,
    label_studio,
    labelme,
    yolo,
    roboflow_masks,
    voc,
    davis,
    sam2_by_object,
    youtube_vos,
    nnunet,
    endovis2018,
    ground_truth_folder,
    tiff_stacks,
)
