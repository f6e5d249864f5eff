/* The products as a Python module, for processors with AVX2 only. Threads come from Python. */
#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "products.h"

#ifdef WC_X86
#define MAX_SIDE ((Py_ssize_t)1 << 30)

static const char *const MISFIT = "a buffer has the wrong shape or type";

/* Returns 0 unless the view is a matrix of that type, with something in it. */
static int read_matrix(const Py_buffer *view, int dtype, wc_matrix *m) {
    if (dtype < WC_F32 || dtype > WC_BF16 || view->ndim != 2 || view->itemsize != (dtype == WC_F32 ? 4 : 2)) return 0;
    if (!view->len || view->shape[0] > MAX_SIDE || view->shape[1] > MAX_SIDE) return 0;
    *m = (wc_matrix){view->buf, dtype, (size_t)view->shape[0], (size_t)view->shape[1], view->strides[0], view->strides[1]};
    if (m->depth == 1) m->depth_stride = view->itemsize;
    else if (m->rows == 1 && m->depth_stride != view->itemsize) m->row_stride = view->itemsize;
    return 1;
}

static int holds_panels(const Py_buffer *view, size_t rows, size_t depth) {
    return (size_t)view->len == (rows + WC_PANEL - 1) / WC_PANEL * wc_panel_bytes(depth);
}

static PyObject *finish(Py_buffer *views, int count, int fits) {
    for (int i = 0; i < count; i++) PyBuffer_Release(&views[i]);
    if (!fits && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, MISFIT);
    return fits ? Py_NewRef(Py_None) : NULL;
}

static PyObject *panel_bytes(PyObject *module, PyObject *args) {
    Py_ssize_t depth;
    if (!PyArg_ParseTuple(args, "n", &depth)) return NULL;
    return depth < 1 || depth > MAX_SIDE ? finish(NULL, 0, 0) : PyLong_FromSize_t(wc_panel_bytes((size_t)depth));
}

static PyObject *pack(PyObject *module, PyObject *args) {
    PyObject *source;
    int dtype;
    Py_buffer v[2];
    wc_matrix m;
    if (!PyArg_ParseTuple(args, "Oiw*", &source, &dtype, &v[0])) return NULL;
    if (PyObject_GetBuffer(source, &v[1], PyBUF_STRIDES)) return finish(v, 1, 0);
    int fits = read_matrix(&v[1], dtype, &m) && holds_panels(&v[0], m.rows, m.depth) &&
               (m.depth_stride == v[1].itemsize || m.row_stride == v[1].itemsize);
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        wc_pack(&m, v[0].buf);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 2, fits);
}

static PyObject *multiply(PyObject *module, PyObject *args) {
    PyObject *target;
    Py_ssize_t depth;
    int adds;
    Py_buffer v[3];
    wc_matrix m;
    if (!PyArg_ParseTuple(args, "y*y*nOp", &v[0], &v[1], &depth, &target, &adds)) return NULL;
    if (PyObject_GetBuffer(target, &v[2], PyBUF_STRIDES | PyBUF_WRITABLE)) return finish(v, 2, 0);
    int fits = depth > 0 && depth <= MAX_SIDE && read_matrix(&v[2], WC_F32, &m) && m.depth_stride == 4 &&
               holds_panels(&v[0], m.rows, (size_t)depth) && holds_panels(&v[1], m.depth, (size_t)depth);
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        wc_multiply(v[0].buf, v[1].buf, (size_t)depth, &m, adds);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 3, fits);
}

static PyObject *decode(PyObject *module, PyObject *args) {
    int bits, is_signed;
    Py_buffer v[4];
    if (!PyArg_ParseTuple(args, "ipy*y*y*w*", &bits, &is_signed, &v[0], &v[1], &v[2], &v[3])) return NULL;
    size_t groups = (size_t)v[1].len / 4, size = groups ? (size_t)v[3].len / 4 / groups : 0;
    int fits = (bits == 4 || bits == 8) && size && size % 16 == 0 && (size_t)v[3].len == groups * size * 4 &&
               v[2].len == v[1].len && (size_t)v[0].len == groups * size / 8 * (size_t)bits;
    if (fits) {
        Py_BEGIN_ALLOW_THREADS
        wc_decode(v[0].buf, bits, is_signed, v[1].buf, v[2].buf, groups, size, v[3].buf);
        Py_END_ALLOW_THREADS
    }
    return finish(v, 4, fits);
}
#endif

static PyMethodDef methods[] = {
#ifdef WC_X86
    {"panel_bytes", panel_bytes, METH_VARARGS, "panel_bytes(depth)"},
    {"pack", pack, METH_VARARGS, "pack(matrix, dtype, panels)"},
    {"multiply", multiply, METH_VARARGS, "multiply(left_panels, right_panels, depth, result, adds)"},
    {"decode", decode, METH_VARARGS, "decode(bits, is_signed, codes, scale, zero_point, values)"},
#endif
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_products", NULL, 0, methods};

PyMODINIT_FUNC PyInit__products(void) { return PyModule_Create(&definition); }
