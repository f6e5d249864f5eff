/* The products as a Python module. Only x86 processors have units. Threads come from Python. */
#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "products.h"

static const wc_unit *units[WC_MAX_UNITS];
static int unit_count;

#ifdef WC_X86
#define MAX_SIDE ((Py_ssize_t)1 << 30)

static const char *const MISFIT = "a buffer has the wrong shape or type";

/* Returns 0 unless the view is a matrix of that type, with something in it and one contiguous axis. */
static int read_matrix(const Py_buffer *view, int dtype, wc_matrix *m) {
    if (dtype < WC_F32 || dtype > WC_BF16 || view->ndim != 2 || view->itemsize != (dtype == WC_F32 ? 4 : 2)) return 0;
    if (!view->len || view->shape[0] > MAX_SIDE || view->shape[1] > MAX_SIDE) return 0;
    *m = (wc_matrix){view->buf, dtype, (size_t)view->shape[0], (size_t)view->shape[1], view->strides[0], view->strides[1]};
    if (m->depth == 1) m->depth_stride = view->itemsize;
    else if (m->rows == 1 && m->depth_stride != view->itemsize) m->row_stride = view->itemsize;
    return m->depth_stride == view->itemsize || m->row_stride == view->itemsize;
}

static int holds_panels(const wc_unit *unit, const Py_buffer *view, size_t rows, size_t depth) {
    return (size_t)view->len == (rows + WC_PANEL - 1) / WC_PANEL * wc_panel_bytes(unit, depth);
}

/* Returns 0 unless the three views are the codes, scales and zero points of so many rows. */
static int read_codes(const Py_buffer v[3], size_t rows, wc_codes *c) {
    if ((c->bits != 4 && c->bits != 8) || v[0].len % (Py_ssize_t)rows || v[1].len % (Py_ssize_t)(4 * rows)) return 0;
    c->codes = v[0].buf, c->scale = v[1].buf, c->zero_point = v[2].buf;
    c->rows = rows, c->depth = (size_t)v[0].len / rows * 8 / (size_t)c->bits, c->groups = (size_t)v[1].len / 4 / rows;
    return c->depth && c->groups && c->depth % (16 * c->groups) == 0 && v[2].len == v[1].len;
}

static PyObject *finish(Py_buffer *views, int count, int fits) {
    for (int i = 0; i < count; i++) PyBuffer_Release(&views[i]);
    if (!fits && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, MISFIT);
    return fits ? Py_NewRef(Py_None) : NULL;
}

/* For "O&". */
static int to_unit(PyObject *name, const wc_unit **unit) {
    for (int i = 0; i < unit_count && PyUnicode_Check(name); i++)
        if (!PyUnicode_CompareWithASCIIString(name, units[i]->name)) return *unit = units[i], 1;
    PyErr_SetString(PyExc_ValueError, "this processor has no such unit");
    return 0;
}

static PyObject *panel_bytes(PyObject *module, PyObject *args) {
    const wc_unit *unit;
    Py_ssize_t depth;
    if (!PyArg_ParseTuple(args, "O&n", to_unit, &unit, &depth)) return NULL;
    return depth < 1 || depth > MAX_SIDE ? finish(NULL, 0, 0) : PyLong_FromSize_t(wc_panel_bytes(unit, (size_t)depth));
}

static PyObject *pack(PyObject *module, PyObject *args) {
    const wc_unit *unit;
    PyObject *source;
    int dtype;
    Py_buffer v[2];
    wc_matrix m;
    if (!PyArg_ParseTuple(args, "O&Oiw*", to_unit, &unit, &source, &dtype, &v[0])) return NULL;
    if (PyObject_GetBuffer(source, &v[1], PyBUF_STRIDES)) return finish(v, 1, 0);
    int fits = read_matrix(&v[1], dtype, &m) && holds_panels(unit, &v[0], m.rows, m.depth);
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        wc_pack(unit, &m, v[0].buf);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 2, fits);
}

/* Returns 0 unless the view is an f32 matrix whose rows are contiguous. */
static int read_result(const Py_buffer *view, wc_matrix *m) { return read_matrix(view, WC_F32, m) && m->depth_stride == 4; }

/* Returns 0 if the left operand does not fit, or with an error set. */
static int multiplied(const wc_unit *unit, const Py_buffer *left, const wc_matrix *right, const wc_codes *codes,
                      const wc_matrix *result, int adds) {
    int is_done;
    if (!holds_panels(unit, left, result->rows, right ? right->depth : codes->depth)) return 0;
    Py_BEGIN_ALLOW_THREADS
    is_done = wc_multiply(unit, left->buf, right, codes, result, adds);
    Py_END_ALLOW_THREADS
    if (!is_done) PyErr_NoMemory();
    return is_done;
}

static PyObject *multiply(PyObject *module, PyObject *args) {
    const wc_unit *unit;
    PyObject *source, *target;
    int dtype, adds;
    Py_buffer v[3];
    wc_matrix right, result;
    if (!PyArg_ParseTuple(args, "O&y*OiOp", to_unit, &unit, &v[0], &source, &dtype, &target, &adds)) return NULL;
    if (PyObject_GetBuffer(source, &v[1], PyBUF_STRIDES)) return finish(v, 1, 0);
    if (PyObject_GetBuffer(target, &v[2], PyBUF_STRIDES | PyBUF_WRITABLE)) return finish(v, 2, 0);
    int fits = read_matrix(&v[1], dtype, &right) && read_result(&v[2], &result) && right.rows == result.depth;
    return finish(v, 3, fits && multiplied(unit, &v[0], &right, NULL, &result, adds));
}

static PyObject *multiply_codes(PyObject *module, PyObject *args) {
    const wc_unit *unit;
    PyObject *target;
    int adds;
    Py_buffer v[5];
    wc_codes codes;
    wc_matrix result;
    if (!PyArg_ParseTuple(args, "O&y*ipy*y*y*Op", to_unit, &unit, &v[0], &codes.bits, &codes.is_signed, &v[1], &v[2], &v[3],
                          &target, &adds))
        return NULL;
    if (PyObject_GetBuffer(target, &v[4], PyBUF_STRIDES | PyBUF_WRITABLE)) return finish(v, 4, 0);
    int fits = read_result(&v[4], &result) && read_codes(v + 1, result.depth, &codes);
    return finish(v, 5, fits && multiplied(unit, &v[0], NULL, &codes, &result, adds));
}

static PyObject *decode(PyObject *module, PyObject *args) {
    PyObject *target;
    Py_buffer v[4];
    wc_codes codes;
    wc_matrix values;
    if (!PyArg_ParseTuple(args, "ipy*y*y*O", &codes.bits, &codes.is_signed, &v[0], &v[1], &v[2], &target)) return NULL;
    if (PyObject_GetBuffer(target, &v[3], PyBUF_STRIDES | PyBUF_WRITABLE)) return finish(v, 3, 0);
    int fits = unit_count && read_result(&v[3], &values) && read_codes(v, values.rows, &codes) && codes.depth == values.depth;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        wc_decode(&codes, 0, 0, &values);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 4, fits);
}

static PyObject *widen(PyObject *module, PyObject *args) {
    PyObject *source, *target;
    int dtype;
    Py_buffer v[2];
    wc_matrix m, values;
    if (!PyArg_ParseTuple(args, "OiO", &source, &dtype, &target) || PyObject_GetBuffer(source, &v[0], PyBUF_STRIDES)) return NULL;
    if (PyObject_GetBuffer(target, &v[1], PyBUF_STRIDES | PyBUF_WRITABLE)) return finish(v, 1, 0);
    int fits = unit_count && read_matrix(&v[0], dtype, &m) && read_result(&v[1], &values) && m.rows == values.rows &&
               m.depth == values.depth;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        wc_widen(&m, &values);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 2, fits);
}
#endif

static PyObject *unit_names(PyObject *module, PyObject *unused) {
    PyObject *names = PyTuple_New(unit_count);
    for (int i = 0; names && i < unit_count; i++) {
        PyObject *name = PyUnicode_FromString(units[i]->name);
        if (!name || PyTuple_SetItem(names, i, name)) Py_CLEAR(names);
    }
    return names;
}

static PyMethodDef methods[] = {
    {"units", unit_names, METH_NOARGS, "Those that this processor runs, fastest first."},
#ifdef WC_X86
    {"panel_bytes", panel_bytes, METH_VARARGS, "panel_bytes(unit, depth)"},
    {"pack", pack, METH_VARARGS, "pack(unit, matrix, dtype, panels)"},
    {"multiply", multiply, METH_VARARGS, "multiply(unit, panels, right, dtype, result, adds)"},
    {"multiply_codes", multiply_codes, METH_VARARGS,
     "multiply_codes(unit, panels, bits, is_signed, codes, scale, zero_point, result, adds)"},
    {"decode", decode, METH_VARARGS, "decode(bits, is_signed, codes, scale, zero_point, values)"},
    {"widen", widen, METH_VARARGS, "widen(matrix, dtype, values)"},
#endif
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_products", NULL, 0, methods};

PyMODINIT_FUNC PyInit__products(void) {
#ifdef WC_X86
    unit_count = wc_units(units);
#endif
    return PyModule_Create(&definition);
}
