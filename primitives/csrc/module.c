/* The kernels as a Python module. Threads come from Python, so no OpenMP runtime is linked. */
#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "job.h"

static wc_instruction_set sets[WC_MAX_SETS];
static int set_count;

static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
    PyObject *names = PyTuple_New(set_count);
    for (int i = 0; names && i < set_count; i++) {
        PyObject *name = PyUnicode_FromString(sets[i].name);
        if (!name || PyTuple_SetItem(names, i, name)) Py_CLEAR(names);
    }
    return names;
}

static wc_buffer buffer_of(const Py_buffer *view) { return (wc_buffer){view->buf, (size_t)view->len}; }

/* Returns the named instruction set, or NULL with `fault` set. */
static const wc_instruction_set *find_set(const char *name, Py_ssize_t part, Py_ssize_t parts, const char **fault) {
    if (part < 0 || part >= parts) *fault = "no such part";
    for (int i = 0; i < set_count; i++)
        if (!strcmp(name, sets[i].name)) return &sets[i];
    *fault = "this processor does not run that instruction set";
    return NULL;
}

static PyObject *finish(Py_buffer *views, int count, const char *fault, int outcome) {
    for (int i = 0; i < count; i++) PyBuffer_Release(&views[i]);
    return fault ? PyErr_Format(PyExc_ValueError, "%s", fault) : PyBool_FromLong(outcome);
}

static PyObject *run(PyObject *module, PyObject *args) {
    const char *name;
    wc_job job;
    Py_ssize_t outer, size, inner, part, parts;
    Py_buffer v[5];
    if (!PyArg_ParseTuple(args, "s(iiiiiiinnn)y*y*y*y*w*nn", &name, &job.dtype, &job.bits, &job.symmetric,
                          &job.fits_scale, &job.decompresses, &job.invert_scale, &job.scale_bits, &outer, &size, &inner,
                          &v[0], &v[1], &v[2], &v[3], &v[4], &part, &parts))
        return NULL;
    job.outer = (size_t)outer, job.size = (size_t)size, job.inner = (size_t)inner;
    wc_buffer *buffers[] = {&job.table, &job.groups, &job.scale, &job.zero_point, &job.result};
    for (int i = 0; i < 5; i++) *buffers[i] = buffer_of(&v[i]);

    const char *fault = wc_check(&job);
    const wc_instruction_set *set = find_set(name, part, parts, &fault);
    if (job.fits_scale && (v[2].readonly || v[3].readonly)) fault = "an output buffer is read-only";

    int finite = 0;
    if (!fault) {
        Py_BEGIN_ALLOW_THREADS
        finite = set->run(&job, (size_t)part, (size_t)parts);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 5, fault, finite);
}

static PyObject *search(PyObject *module, PyObject *args) {
    const char *name;
    wc_search job;
    Py_ssize_t rows, groups, size, part, parts;
    Py_buffer v[8];
    if (!PyArg_ParseTuple(args, "s(iiinnnfff)y*y*y*y*y*w*w*w*nn", &name, &job.dtype, &job.bits, &job.symmetric, &rows,
                          &groups, &size, &job.steps, &job.splitter, &job.largest_scale, &v[0], &v[1], &v[2], &v[3],
                          &v[4], &v[5], &v[6], &v[7], &part, &parts))
        return NULL;
    job.rows = (size_t)rows, job.groups = (size_t)groups, job.size = (size_t)size;
    wc_buffer *buffers[] = {&job.values, &job.factors, &job.importance, &job.candidates,
                            &job.table,  &job.scale,   &job.zero_point, &job.codes};
    for (int i = 0; i < 8; i++) *buffers[i] = buffer_of(&v[i]);
    const char *fault = wc_check_search(&job);
    const wc_instruction_set *set = find_set(name, part, parts, &fault);
    if (!fault) {
        Py_BEGIN_ALLOW_THREADS
        set->search(&job, (size_t)part, (size_t)parts);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 8, fault, 1);
}

static PyObject *sweep(PyObject *module, PyObject *args) {
    const char *name;
    wc_sweep job;
    Py_ssize_t inputs, outputs;
    Py_buffer v[10];
    if (!PyArg_ParseTuple(args, "s(iinn)y*y*y*y*y*y*y*y*w*w*", &name, &job.bits, &job.symmetric, &inputs, &outputs, &v[0],
                          &v[1], &v[2], &v[3], &v[4], &v[5], &v[6], &v[7], &v[8], &v[9]))
        return NULL;
    job.inputs = (size_t)inputs, job.outputs = (size_t)outputs;
    wc_buffer *buffers[] = {&job.table, &job.groups,     &job.feedback, &job.gains,  &job.pulls,
                            &job.scale, &job.zero_point, &job.wanted,   &job.errors, &job.steps};
    for (int i = 0; i < 10; i++) *buffers[i] = buffer_of(&v[i]);
    const char *fault = wc_check_sweep(&job);
    const wc_instruction_set *set = find_set(name, 0, 1, &fault);
    if (!fault) {
        Py_BEGIN_ALLOW_THREADS
        set->sweep(&job);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 10, fault, 1);
}

static PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, "Those that this processor runs, fastest first."},
    {"run", run, METH_VARARGS, "run(instruction_set, settings, table, groups, scale, zero_point, result, part, parts)"},
    {"search", search, METH_VARARGS, "Finds each group's scale and zero point, and rounds it."},
    {"sweep", sweep, METH_VARARGS, "Rounds a block of inputs in turn, as GPTQ does."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, 0, methods};

PyMODINIT_FUNC PyInit__native(void) {
    set_count = wc_instruction_sets(sets);
    return PyModule_Create(&definition);
}
