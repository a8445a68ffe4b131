"""The reprojection errors of bundle adjustment, and each one's 2 x 12 block of the Jacobian."""

import numpy as np


def problem(rng, cameras=50, points=7000, sightings=30_000):
    # A camera is a rotation vector, a translation, a focal length and two radial distortions.
    poses = [0, 0, 0, 0, 0, -10, 500, 0, 0] + 0.2 * rng.standard_normal((cameras, 9))
    seen = rng.integers(cameras, size=sightings), np.sort(rng.integers(points, size=sightings))
    return poses, rng.standard_normal((points, 3)), *seen, rng.normal(0, 50, (sightings, 2))


def program(xp, cameras, points, seen_by, seen, pixels):
    def cross(a, b):
        return xp.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])

    def error(unknowns, pixel):
        camera, point = unknowns[:9], unknowns[9:]
        angle = xp.sqrt(xp.sum(camera[:3] ** 2))
        axis, cos, sin = camera[:3] / angle, xp.cos(angle), xp.sin(angle)
        turned = cos * point + sin * cross(axis, point) + (1 - cos) * xp.sum(axis * point) * axis
        moved = turned + camera[3:6]
        image = -moved[:2] / moved[2]
        square = xp.sum(image**2)
        return camera[6] * (1 + square * (camera[7] + square * camera[8])) * image - pixel

    unknowns = xp.concatenate([cameras[seen_by], points[seen]], axis=1)
    return xp.vmap(error)(unknowns, pixels), xp.vmap(xp.wide_jacobian(error))(unknowns, pixels)
