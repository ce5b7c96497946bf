"""From bytes to frames and back: images, stacks, DICOM, video and the field of view."""
