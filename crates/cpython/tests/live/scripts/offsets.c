/* Prints, as JSON, the offsets of layouts.toml as an interpreter's own headers have them. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#define SINCE(minor) (PY_MINOR_VERSION >= minor)
#if SINCE(14)
#include <internal/pycore_interpframe_structs.h>
#endif
#if SINCE(11)
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_object.h>
#endif

#define VALUE(name, value) printf("\"" #name "\": %zu, ", (size_t)(value))
#define MEMBER(name, type, member) VALUE(name, offsetof(type, member))

static void threads(void) {
    MEMBER(runtime_interpreters, _PyRuntimeState, interpreters.head);
    MEMBER(interpreter_next, PyInterpreterState, next);
    MEMBER(thread_next, PyThreadState, next);
    MEMBER(thread_interpreter, PyThreadState, interp);
    MEMBER(thread_pthread, PyThreadState, thread_id);
    MEMBER(thread_serial, PyThreadState, id);
#if SINCE(11)
    MEMBER(interpreter_threads, PyInterpreterState, threads.head);
    MEMBER(thread_tid, PyThreadState, native_thread_id);
#else
    MEMBER(interpreter_threads, PyInterpreterState, tstate_head);
    MEMBER(thread_frame, PyThreadState, frame);
#endif
#if SINCE(13)
    MEMBER(thread_frame, PyThreadState, current_frame);
#elif SINCE(11)
    MEMBER(thread_cframe, PyThreadState, cframe);
    MEMBER(cframe_frame, _PyCFrame, current_frame);
#elif SINCE(10)
    MEMBER(thread_cframe, PyThreadState, cframe);
    MEMBER(cframe_previous, CFrame, previous);
#endif
}

static void frames(void) {
#if SINCE(11)
    MEMBER(frame_previous, _PyInterpreterFrame, previous);
    MEMBER(frame_globals, _PyInterpreterFrame, f_globals);
    MEMBER(frame_locals, _PyInterpreterFrame, localsplus);
#else
    MEMBER(frame_previous, PyFrameObject, f_back);
    MEMBER(frame_code, PyFrameObject, f_code);
    MEMBER(frame_instruction, PyFrameObject, f_lasti);
    MEMBER(frame_globals, PyFrameObject, f_globals);
    MEMBER(frame_locals, PyFrameObject, f_localsplus);
#endif
#if SINCE(13)
    MEMBER(frame_code, _PyInterpreterFrame, f_executable);
    MEMBER(frame_instruction, _PyInterpreterFrame, instr_ptr);
#elif SINCE(11)
    MEMBER(frame_code, _PyInterpreterFrame, f_code);
    MEMBER(frame_instruction, _PyInterpreterFrame, prev_instr);
#endif
#if SINCE(12)
    MEMBER(frame_entry, _PyInterpreterFrame, owner);
#elif SINCE(11)
    MEMBER(frame_entry, _PyInterpreterFrame, is_entry);
    MEMBER(cframe_previous, _PyCFrame, previous);
#endif
#if SINCE(14) && defined(Py_GIL_DISABLED)
    MEMBER(frame_copy, _PyInterpreterFrame, tlbc_index);
    MEMBER(code_copies, PyCodeObject, co_tlbc);
#endif
}

static void code(void) {
    MEMBER(code_flags, PyCodeObject, co_flags);
    MEMBER(function_code, PyFunctionObject, func_code);
    MEMBER(code_arguments, PyCodeObject, co_argcount);
    MEMBER(code_stack, PyCodeObject, co_stacksize);
    MEMBER(code_first_line, PyCodeObject, co_firstlineno);
    MEMBER(code_file, PyCodeObject, co_filename);
#if SINCE(10)
    MEMBER(code_lines, PyCodeObject, co_linetable);
#else
    MEMBER(code_lines, PyCodeObject, co_lnotab);
#endif
#if SINCE(11)
    MEMBER(code_locals, PyCodeObject, co_nlocalsplus);
    MEMBER(code_local_names, PyCodeObject, co_localsplusnames);
    MEMBER(code_name, PyCodeObject, co_qualname);
    MEMBER(code_first_traceable, PyCodeObject, _co_firsttraceable);
    MEMBER(code_instructions, PyCodeObject, co_code_adaptive);
#else
    MEMBER(code_locals, PyCodeObject, co_nlocals);
    MEMBER(code_local_names, PyCodeObject, co_varnames);
    MEMBER(code_name, PyCodeObject, co_name);
    MEMBER(code_cells, PyCodeObject, co_cellvars);
    MEMBER(code_cell_arguments, PyCodeObject, co_cell2arg);
#endif
#if SINCE(12)
    MEMBER(code_version, PyCodeObject, co_version);
#endif
}

static void objects(void) {
    PyASCIIObject string = {0};
    unsigned state;
    string.state.kind = 1;
    memcpy(&state, &string.state, sizeof state);
    VALUE(string_kind_bit, __builtin_ctz(state));
    MEMBER(string_state, PyASCIIObject, state);
    VALUE(string_ascii, sizeof(PyASCIIObject));
    VALUE(string_compact, sizeof(PyCompactUnicodeObject));
    MEMBER(object_type, PyObject, ob_type);
    VALUE(object_body, sizeof(PyObject));
    MEMBER(type_name, PyTypeObject, tp_name);
    MEMBER(type_flags, PyTypeObject, tp_flags);
    MEMBER(type_dict, PyTypeObject, tp_dict);
    MEMBER(type_mro, PyTypeObject, tp_mro);
    MEMBER(type_version, PyTypeObject, tp_version_tag);
    MEMBER(bytes_data, PyBytesObject, ob_sval);
    MEMBER(tuple_items, PyTupleObject, ob_item);
    MEMBER(list_items, PyListObject, ob_item);
}

static void collector(void) {
    MEMBER(interpreter_gc, PyInterpreterState, gc);
    MEMBER(gc_collecting, struct _gc_runtime_state, collecting);
#if SINCE(15)
    MEMBER(gc_frame, struct _gc_runtime_state, frame);
#elif defined(Py_GIL_DISABLED)
    MEMBER(thread_attachment, PyThreadState, state);
#endif
#if SINCE(12)
    MEMBER(thread_status, PyThreadState, _status);
#else
    MEMBER(runtime_holder, _PyRuntimeState, gilstate.tstate_current);
#endif
}

static void instances(void) {
    MEMBER(type_instance_size, PyTypeObject, tp_basicsize);
    MEMBER(type_dict_offset, PyTypeObject, tp_dictoffset);
    MEMBER(dict_values, PyDictObject, ma_values);
#ifdef Py_GIL_DISABLED
    MEMBER(object_count, PyObject, ob_ref_local);
    MEMBER(object_shared_count, PyObject, ob_ref_shared);
#else
    MEMBER(object_count, PyObject, ob_refcnt);
#endif
#if SINCE(11)
    MEMBER(generator_frame, PyGenObject, gi_iframe);
    MEMBER(generator_state, PyGenObject, gi_frame_state);
    VALUE(generator_finished, FRAME_CLEARED);
    MEMBER(type_shared_keys, PyHeapTypeObject, ht_cached_keys);
    MEMBER(values_items, PyDictValues, values);
#else
    MEMBER(generator_frame, PyGenObject, gi_frame);
    MEMBER(frame_generator, PyFrameObject, f_gen);
    VALUE(values_items, 0);
#endif
#if SINCE(12)
    VALUE(int_size_shift, _PyLong_NON_SIZE_BITS);
#endif
#define BEFORE(name, pointer) VALUE(name, (char *)instance - (char *)pointer(instance))
#if SINCE(11)
    static PyObject room[8];
    static PyTypeObject type = {.tp_flags = Py_TPFLAGS_MANAGED_DICT};
    PyObject *instance = &room[4];
    instance->ob_type = &type;
#endif
#if SINCE(13)
    BEFORE(managed_dict, _PyObject_ManagedDictPointer);
#elif SINCE(12)
    BEFORE(managed_dict, _PyObject_DictOrValuesPointer);
#elif SINCE(11)
    BEFORE(managed_dict, _PyObject_ManagedDictPointer);
    BEFORE(managed_values, _PyObject_ValuesPointer);
#endif
}

int main(void) {
    printf("{");
    threads();
    frames();
    code();
    objects();
    collector();
    instances();
    printf("\"dict_keys\": %zu}\n", offsetof(PyDictObject, ma_keys));
}
