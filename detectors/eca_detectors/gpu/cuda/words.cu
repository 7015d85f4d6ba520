// What the declarations of gpu/source.py build on. No file here includes a header, or uses a
// barrier, an atomic or a warp operation, so any C++ compiler can build them for the tests.

typedef long long word;
typedef unsigned long long uword;

// An array in a packed structure. Its words lie `distance` words on, so a copy would be wrong.
struct List {
    word distance, count;

    List(const List&) = delete;
    __device__ const word& operator[](word at) const { return ((const word*)this)[distance + at]; }
};
