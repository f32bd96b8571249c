// Finds the innermost line of the user's Python on this thread, without the GIL.
//
// libtorch allocates with the GIL released and its allocator's lock held, so taking the GIL there
// could deadlock. No lock is needed: only a thread itself changes its frames, and their code objects
// never change. Frames have no public layout, so this file is compiled against the user's Python.

#define Py_BUILD_CORE_MODULE
#include <Python.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define INNERMOST_FRAME(thread) ((thread)->current_frame)
#define CODE_OF(frame) _PyFrame_GetCode(frame)
#else
#define INNERMOST_FRAME(thread) ((thread)->cframe->current_frame)
#define CODE_OF(frame) ((frame)->f_code)
#endif

// Writes as much of `text` as fits, in UTF-8 and with a closing zero, and returns its length.
static size_t encode(PyObject *text, char *out, size_t room) {
  static const unsigned char LEADS[] = {0x00, 0xC0, 0xE0, 0xF0};
  size_t length = 0;
  for (Py_ssize_t at = 0; at < PyUnicode_GET_LENGTH(text) && length + 4 < room; at++) {
    Py_UCS4 letter = PyUnicode_READ_CHAR(text, at);
    int more = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
    out[length++] = (char)(LEADS[more] | letter >> 6 * more);
    while (more--) out[length++] = (char)(0x80 | (letter >> 6 * more & 0x3F));
  }
  out[length] = 0;
  return length;
}

static int is_skipped(const char *path, const char *prefixes) {
  for (const char *end; (end = strchr(prefixes, '\n')); prefixes = end + 1) {
    if (strncmp(path, prefixes, (size_t)(end - prefixes)) == 0) return 1;
  }
  return 0;
}

// Writes `path:line`, and returns its length, or 0 if there is no such frame. `skipped` holds the
// prefixes of the files that aren't the user's, with a newline after each.
size_t highwater_user_line(const char *skipped, char *out, size_t room) {
  const size_t LINE_ROOM = 16;
  PyThreadState *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
  if (!thread) return 0;
  for (_PyInterpreterFrame *frame = INNERMOST_FRAME(thread); frame; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
    PyCodeObject *code = CODE_OF(frame);
    // Nearly all paths are ASCII, and can be compared where they lie.
    const int is_ascii = PyUnicode_IS_ASCII(code->co_filename);
    if (is_ascii && is_skipped(PyUnicode_DATA(code->co_filename), skipped)) continue;
    size_t length = encode(code->co_filename, out, room - LINE_ROOM);
    if (!is_ascii && is_skipped(out, skipped)) continue;
    int line = PyCode_Addr2Line(code, _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT));
    return length + (size_t)snprintf(out + length, LINE_ROOM, ":%d", line);
  }
  return 0;
}

#if PY_VERSION_HEX < 0x030D0000
// Returns a new dict of a function's variables. It needs the GIL. `f_locals` would store that dict
// in the frame, where it keeps the values alive and changes what `locals()` has returned.
PyObject *highwater_locals(PyFrameObject *object) {
  _PyInterpreterFrame *frame = object->f_frame;
  PyObject *variables = PyDict_New();
  for (int at = 0; variables && at < frame->f_code->co_nlocalsplus; at++) {
    PyObject *name = PyTuple_GET_ITEM(frame->f_code->co_localsplusnames, at);
    PyObject *value = frame->localsplus[at];
    if (value && PyDict_SetItem(variables, name, value) < 0) Py_CLEAR(variables);
  }
  return variables;
}
#endif
