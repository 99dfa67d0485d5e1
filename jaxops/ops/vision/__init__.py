"""Resizing and sampling of images, and the ops of object detection."""
