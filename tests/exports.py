"""One small set of annotations, written in every layout as its own tool would write it."""

import base64
import io
import json
import struct
import zlib

import cv2
import nibabel
import numpy as np
from PIL import Image
from pycocotools import mask as coco

from monai_surg.data.masks import read_labels

H, W = 36, 52
CLASSES = ("liver", "gallbladder")
KEYS = [(patient, index) for patient in ("video01", "video02", "video03") for index in (0, 1)]


def picture(seed, size=(H, W)):
    """An (H, W, 3) frame of smooth random tissue, unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(70, 230, (12, 16, 3), np.uint8)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC)


def boxes(key):
    """(value, top, left, bottom, right): a liver with a gallbladder on it."""
    n = KEYS.index(key)
    return [(1, 2, 3 + n, 22, 34 + n), (2, 14 + n, 25, 30, 31)]


def truth(key):
    labels = np.zeros((H, W), np.uint8)
    for value, top, left, bottom, right in boxes(key):
        labels[top:bottom, left:right] = value
    return labels


def frame(key):
    return picture(KEYS.index(key))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def labels_of(catalogue, classes=CLASSES):
    return [read_labels(record.mask, catalogue.find_classes(classes)) for record in catalogue.records if record.mask]


def nifti(path, voxels, affine=None):
    """Slicer's affine by default."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(voxels, np.diag([-1.0, -1, 1, 1]) if affine is None else affine).to_filename(path)
    return path


def nrrd(path, stack, *, directions="(1,0,0) (0,1,0) (0,0,1)", origin="(0,0,0)", kind="list", fields=()):
    """Write (frames, H, W) or (frames, H, W, channels) uint8."""
    channels = stack.ndim == 4
    sizes = (stack.shape[3], *stack.shape[2::-1]) if channels else stack.shape[::-1]
    lines = [
        "NRRD0004",
        "type: unsigned char",
        f"dimension: {stack.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, sizes))}",
        f"space directions: {'none ' * channels}{directions}",
        f"kinds: {f'{kind} ' * channels}domain domain domain",
        "encoding: raw",
        f"space origin: {origin}",
        *(f"{key}:={value}" for key, value in dict(fields).items()),
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join(lines).encode() + b"\n\n" + stack.tobytes())
    return path


def mha(path, pixels):
    """Write (H, W) or (H, W, 3) uint8."""
    header = (
        f"ObjectType = Image\nNDims = 2\nBinaryData = True\nDimSize = {pixels.shape[1]} {pixels.shape[0]}\n"
        f"ElementNumberOfChannels = {np.atleast_3d(pixels).shape[2]}\n"
        "ElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.encode() + pixels.tobytes())
    return path


def dicom(path, stack, photometric="RGB"):
    """Write (frames, H, W, samples) uint8 as a multi-frame secondary capture."""

    def element(group, number, kind, value):
        value = struct.pack("<H", value) if kind == "US" else value
        value += (b"\0" if kind in ("UI", "OB") else b" ") * (len(value) % 2)
        length = struct.pack("<xxI" if kind == "OB" else "<H", len(value))
        return struct.pack("<HH", group, number) + kind.encode() + length + value

    frames, height, width, samples = stack.shape
    storage = b"1.2.840.10008.5.1.4.1.1.7" + (b".4" if samples == 3 else b".2")
    meta = element(2, 2, "UI", storage) + element(2, 3, "UI", b"1.2.3") + element(2, 16, "UI", b"1.2.840.10008.1.2.1")
    body = [(8, 0x16, "UI", storage), (8, 0x18, "UI", b"1.2.3"), (0x28, 2, "US", samples)]
    body += [(0x28, 4, "CS", photometric.encode()), (0x28, 6, "US", 0), (0x28, 8, "IS", str(frames).encode())]
    body += [
        (0x28, n, "US", v) for n, v in ((0x10, height), (0x11, width), (0x100, 8), (0x101, 8), (0x102, 7), (0x103, 0))
    ]
    body += [(0x7FE0, 0x10, "OB", stack.tobytes())]
    head = bytes(128) + b"DICM" + element(2, 0, "UL", struct.pack("<I", len(meta))) + meta
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(head + b"".join(element(*item) for item in body))
    return path


def classes_json(root):
    text(root / "classes.json", {"background": 0, "liver": 1, "gallbladder": 2})


def _files(root, image, mask):
    for key in KEYS:
        save(root / image.format(*key), frame(key))
        save(root / mask.format(*key), truth(key))
    classes_json(root)
    return root


def plain(root):
    return _files(root, "images/{}/f{}.png", "masks/{}/f{}.png")


def flat(root):
    return _files(root, "images/{}_f{}.png", "masks/{}_f{}.png")


def flat_with_patient_table(root):
    text(root / "patients.csv", "File;Patient ID\r\n" + "".join(f"{p}_f{i}.png;{p}\r\n" for p, i in KEYS))
    return flat(root)


def patient_folders(root):
    return _files(root, "{}/Images/f{}.PNG", "{}/Labels/f{}_seg.tif")


def masks_beside_frames(root):
    return _files(root, "{}/f{}.bmp", "{}/f{}_mask.png")


def in_an_outer_folder(root):
    plain(root / "export")
    return root


def table(root):
    rows = "".join(f"a\\{p}-{i}.png,b/{p}-{i}.png,{p}\n" for p, i in KEYS)
    text(root / "frames.csv", f"\ufeffMy frames\n\nImage Path,Mask,Case\n{rows}\n")
    return _files(root, "a/{}-{}.png", "b/{}-{}.png")


def datalist(root):
    items = [{"image": f"./a/{p}-{i}.png", "label": f"b/{p}-{i}.png", "patient_id": p} for p, i in KEYS]
    _files(root, "a/{}-{}.png", "b/{}-{}.png")
    (root / "classes.json").unlink()
    text(root / "dataset.json", {"labels": {"0": "background", "1": "Liver", "2": "Gall bladder"}, "training": items})
    return root


def cholecseg8k(root):
    for key in KEYS:
        stem = root / key[0] / f"{key[0]}_00080" / f"frame_{key[1]}_endo"
        greys = np.array([50, 21, 22], np.uint8)[truth(key)]
        save(stem.with_suffix(".png"), frame(key))
        save(stem.with_name(f"{stem.name}_mask.png"), greys * 0)
        save(stem.with_name(f"{stem.name}_watershed_mask.png"), Image.fromarray(greys).convert(("RGB", "RGBA")[key[1]]))
    return root


def endoscapes(root):
    text(root / "seg_label_map.txt", "background\r\nliver\r\ngallbladder\r\n")
    for key in KEYS:
        split = "val" if key[0] == "video03" else "train"
        save(root / f"{split}_seg" / "{}_{}.png".format(*key), frame(key))
        save(root / "semseg" / "{}_{}.png".format(*key), Image.fromarray(truth(key)).convert(("L", "RGB")[key[1]]))
    return root


def dresden(root):
    for key in KEYS:
        folder = root / "multilabel" / key[0][-2:]
        save(folder / f"image0{key[1]}.png", frame(key))
        for value, name in enumerate(CLASSES, 1):
            save(folder / f"mask0{key[1]}_{name}.png", np.uint8(255) * (truth(key) == value))
    return root


def cvat(root):
    colours = np.array([(10, 20, 30), (128, 128, 128), (0, 0, 0)], np.uint8)
    for key in KEYS:
        task, name = root / key[0], f"frame_00000{key[1]}"
        lines = "# label:color_rgb:parts:actions\nbackground:10,20,30::\nliver:128,128,128::\ngallbladder:0,0,0::\n"
        text(task / "labelmap.txt", lines)
        save(task / "JPEGImages" / f"{name}.PNG", frame(key))
        save(task / "SegmentationClass" / f"{name}.png", colours[truth(key)])
        save(task / "SegmentationObject" / f"{name}.png", frame(key))
    return root


def coco_document():
    """Polygons, run lengths as a list, and run lengths as a string, in turn. The small class comes first."""
    images, annotations = [], []
    for number, key in enumerate(KEYS):
        images.append({"id": number, "file_name": "{}/f{}.png".format(*key), "height": H, "width": W})
        for value, top, left, bottom, right in boxes(key)[::-1]:
            region = np.asfortranarray(truth(key) == value)
            edges = np.flatnonzero(np.diff(region.ravel("F"), prepend=False, append=True))
            outline = [
                [[left, top, right, top, right, bottom, left, bottom]],
                {"size": [H, W], "counts": np.diff(edges, prepend=0).tolist()},
                {"size": [H, W], "counts": coco.encode(region)["counts"].decode()},
            ][number % 3]
            annotations.append({"image_id": number, "category_id": 90 * value, "segmentation": outline})
    categories = [{"id": 90 * value, "name": name} for value, name in enumerate(CLASSES, 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


def coco_json(root):
    for key in KEYS:
        save(root / "images/default/{}/f{}.png".format(*key), frame(key))
    text(root / "annotations" / "instances_default.json", coco_document())
    return root


def supervisely(root):
    text(root / "meta.json", {"classes": [{"title": name, "shape": "any"} for name in CLASSES]})
    for key in KEYS:
        name, objects = "{}_frame_{}.png".format(*key), []
        for value, top, left, bottom, right in boxes(key):
            corners = [[left, top], [right - 1, top], [right - 1, bottom - 1], [left, bottom - 1]]
            shape = {"geometryType": "polygon", "points": {"exterior": corners, "interior": []}}
            if key[1]:
                bitmap, png = Image.new("P", (right - left, bottom - top), 1), io.BytesIO()
                bitmap.putpalette([0, 0, 0, 255, 255, 255])
                bitmap.save(png, "PNG", transparency=0)
                data = base64.b64encode(zlib.compress(png.getvalue())).decode()
                shape = {"geometryType": "bitmap", "bitmap": {"data": data, "origin": [left, top]}}
            objects.append({"classTitle": CLASSES[value - 1], **shape})
        save(root / "ds" / "img" / name, frame(key))
        tags = [{"name": "video id", "value": 9}]
        text(
            root / "ds" / "ann" / f"{name}.json", {"size": {"height": H, "width": W}, "objects": objects, "tags": tags}
        )
    return root


def monai_label(root):
    for key in KEYS:
        name = "{}__{}".format(*key)
        save(root / f"{name}.png", frame(key))
        save(root / "labels" / "original" / f"{name}.png", truth(key) * 0)
        nifti(root / "labels" / "final" / f"{name}.nii.gz", truth(key).T[..., None].astype(np.int16))
    classes_json(root)
    return root


def slicer(root):
    """Segments in layers and in an order of their own, cropped to their extent."""
    for key in KEYS:
        nrrd(root / "images/{}/f{}.nrrd".format(*key), frame(key)[None], kind="vector")
        layers = np.stack([truth(key) == 2, truth(key) == 1], axis=-1).astype(np.uint8)[None, 2:, 3:45]
        fields = {"Segmentation_ReferenceImageExtentOffset": "3 2 0"}
        for number, name in enumerate(("Gallbladder", "Liver")):
            fields |= {f"Segment{number}_{k}": v for k, v in (("Name", name), ("Layer", number), ("LabelValue", 1))}
        nrrd(root / "masks/{}/f{}.seg.nrrd".format(*key), layers, origin="(3,2,0)", fields=fields)
    return root


def dicom_stacks(root):
    for first, second in zip(KEYS[::2], KEYS[1::2], strict=True):
        dicom(root / "images" / f"{first[0]}.dcm", np.stack([frame(first), frame(second)]))
        nifti(root / "masks" / f"{first[0]}.nii.gz", np.stack([truth(first), truth(second)]).T)
    classes_json(root)
    return root


def colours(root):
    plain(root)
    for key in KEYS:
        save(
            root / "masks/{}/f{}.png".format(*key),
            np.array([(0, 0, 0), (255, 0, 0), (0, 9, 200)], np.uint8)[truth(key)],
        )
    text(root / "classes.json", {"liver": [255, 0, 0], "gallbladder": "#0009C8"})
    return root


WRITERS = (
    plain,
    flat_with_patient_table,
    patient_folders,
    masks_beside_frames,
    in_an_outer_folder,
    table,
    datalist,
    cholecseg8k,
    endoscapes,
    dresden,
    cvat,
    coco_json,
    supervisely,
    monai_label,
    slicer,
    dicom_stacks,
    colours,
)
