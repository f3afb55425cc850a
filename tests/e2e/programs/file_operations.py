"""The operations of the view's model test, and what it compares. It is loaded into side.py, and imported."""

import errno
import mmap
import os
import random
import stat
import zlib

handles = {}


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def summary(data):
    return len(data), zlib.crc32(data)


def attempt(function, *arguments, **named):
    try:
        return function(*arguments, **named)
    except OSError as failure:
        return errno.errorcode[failure.errno]


def content(path):
    with open(path, "rb") as file:
        return summary(file.read())


def attributes(path):
    return {name: attempt(os.getxattr, path, name) for name in os.listxattr(path) if name.startswith("user.")}


def describe(path):
    status = os.lstat(path)
    facts = {"mode": stat.filemode(status.st_mode), "inode": status.st_ino, "time": status.st_mtime_ns}
    if stat.S_ISLNK(status.st_mode):
        return facts | {"target": os.readlink(path), "links": status.st_nlink}
    facts["attributes"] = attempt(attributes, path)
    if stat.S_ISDIR(status.st_mode):
        return facts | {"names": attempt(lambda: sorted(os.listdir(path)))}
    facts |= {"size": status.st_size, "links": status.st_nlink}
    return facts | {"content": attempt(content, path)} if stat.S_ISREG(status.st_mode) else facts


def tree(top=".", path="."):
    found = {path: (facts := attempt(describe, os.path.join(top, path)))}
    if isinstance(facts, dict) and isinstance(facts.get("names"), list):
        for name in facts["names"]:
            found |= tree(top, f"{path}/{name}")
    return found


def open_files(side):
    return {slot: (os.fstat(fd).st_size, os.fstat(fd).st_nlink, summary(os.pread(fd, 1 << 24, 0)))
            for slot, fd in handles.items() if slot[0] == side}


def open_regular(path, flags):
    fd = os.open(path, flags | os.O_NONBLOCK, 0o644)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.ESPIPE, "")
    return fd


def once(path, flags, function, *arguments):
    fd = open_regular(path, flags)
    try:
        return function(fd, *arguments)
    finally:
        os.close(fd)


def release(slot):
    if slot in handles:
        os.close(handles.pop(slot))


def hold(slot, path, flags):
    release(slot)
    handles[slot] = open_regular(path, os.O_RDWR | flags)


def held(slot, function, *arguments):
    return function(handles[slot], *arguments) if slot in handles else None


def put(fd, offset, seed, size):
    return os.pwrite(fd, noise(seed, size), offset)


def get(fd, offset, size):
    return summary(os.pread(fd, size, offset))


def put_mapped(fd, offset, seed, size):
    if length := os.fstat(fd).st_size:
        with mmap.mmap(fd, length) as mapping:
            start = offset % length
            mapping[start:start + size] = noise(seed, min(size, length - start))
            mapping.flush()


def copy_from(fd, path, size):
    """copy_file_range() may stop short, and differently on each file system."""
    def copy(source, done=0):
        if os.path.samestat(os.fstat(source), os.fstat(fd)):
            return None
        while done < size and (count := os.copy_file_range(source, fd, size - done, done, done)):
            done += count
        return done

    return once(path, os.O_RDONLY, copy)
