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

// These mirror src/places.rs and src/libraries.rs.
enum Author { PLATFORM, LIBRARY, USER };

struct Place {
  char file[1024];
  // The innermost function of a library that runs for the line, or empty.
  char function[128];
  int line;
};

// Finds the user's innermost frame, and returns whether there is one.
int highwater_user_line(enum Author (*author_of)(const char *path, size_t length), struct Place *place) {
  PyThreadState *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
  if (!thread) return 0;
  place->function[0] = 0;
  for (_PyInterpreterFrame *frame = INNERMOST_FRAME(thread); frame; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
    PyCodeObject *code = CODE_OF(frame);
    PyObject *file = code->co_filename;
    // Nearly all paths are ASCII, and can be compared where they lie.
    enum Author author = PyUnicode_IS_ASCII(file)
                             ? author_of(PyUnicode_DATA(file), (size_t)PyUnicode_GET_LENGTH(file))
                             : author_of(place->file, encode(file, place->file, sizeof place->file));
    if (author == LIBRARY && !place->function[0]) encode(code->co_qualname, place->function, sizeof place->function);
    if (author != USER) continue;
    encode(file, place->file, sizeof place->file);
    place->line = PyCode_Addr2Line(code, _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT));
    return 1;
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
