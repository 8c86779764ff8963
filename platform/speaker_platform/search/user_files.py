"""Which users' files a search runs: those beside its space when it begins, and its own copies from then on."""

from speaker_platform.errors import Refused
from speaker_platform.record.folder import SearchFolder
from speaker_platform.search.request import SearchRequest
from speaker_platform.spaces.space import Space
from speaker_platform.spaces.user_files import find_user_files, needed_by
from speaker_trainers.parts import UserFiles
from speaker_trainers.parts.consent import note_as_own
from speaker_trainers.parts.files import PARTS_FOLDER


def user_files_for(request: SearchRequest, space: Space, resumed: SearchFolder | None) -> UserFiles:
    """A resume that names the space again is refused if one of its files has changed. One that is gone is no change."""
    if resumed and (stored := stored_files(resumed)):
        if request.space is not None and request.user_files is None:
            _refuse_changed_files(resumed, stored, find_user_files(space, skip_missing=True))
        return stored
    if request.user_files is not None:
        return needed_by(space, request.user_files)
    return find_user_files(space)


def stored_files(folder: SearchFolder) -> UserFiles:
    files = UserFiles.load(folder.path / PARTS_FOLDER)
    files.verify()
    return files


def store_files(files: UserFiles, folder: SearchFolder) -> UserFiles:
    """The search's own copy, which is made the first time."""
    stored = UserFiles.load(folder.path / PARTS_FOLDER)
    if files and not stored:
        note_as_own(files, folder.path.parents[1])
        return files.save(folder.path / PARTS_FOLDER)
    return stored


def _refuse_changed_files(folder: SearchFolder, stored: UserFiles, current: UserFiles) -> None:
    changed = set()
    for name in stored.parts.keys() & current.parts.keys():
        before, now = stored.parts[name].files, current.parts[name].files
        changed |= {file for file in before.keys() | now.keys() if before.get(file) != now.get(file)}
    if changed:
        raise Refused(
            f"{', '.join(sorted(changed))} changed after {folder.name} began. Give a new --name to search the new "
            f"version, or leave out --space to go on with the copy in {folder.path / PARTS_FOLDER}"
        )
