# A four-way min-heap of deadlines. An entry writes its index to its owner's `place`, so the owner can remove it.
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport realloc

cdef enum:
    ABSENT = -1
    MIN_CAPACITY = 64

cdef struct Entry:
    int64_t deadline
    int32_t* place

cdef struct Heap:
    Entry* entries
    int64_t length
    int64_t capacity


cdef inline bint resize(Heap* heap, int64_t capacity) noexcept nogil:
    cdef Entry* entries = <Entry*>realloc(heap.entries, capacity * sizeof(Entry))
    if entries != NULL:
        heap.entries = entries
        heap.capacity = capacity
    return entries != NULL


cdef inline void put(Heap* heap, int64_t index, Entry entry) noexcept nogil:
    heap.entries[index] = entry
    entry.place[0] = <int32_t>index


cdef inline void sift(Heap* heap, int64_t hole, Entry entry) noexcept nogil:
    """Put entry where it belongs, given a hole to start from."""
    cdef int64_t child, least
    while hole and entry.deadline < heap.entries[(hole - 1) // 4].deadline:
        put(heap, hole, heap.entries[(hole - 1) // 4])
        hole = (hole - 1) // 4
    while 4 * hole + 1 < heap.length:
        least = 4 * hole + 1
        for child in range(least + 1, min(least + 4, heap.length)):
            if heap.entries[child].deadline < heap.entries[least].deadline:
                least = child
        if entry.deadline <= heap.entries[least].deadline:
            break
        put(heap, hole, heap.entries[least])
        hole = least
    put(heap, hole, entry)


cdef inline bint add(Heap* heap, int64_t deadline, int32_t* place) noexcept nogil:
    """False if memory has run out."""
    if heap.length == heap.capacity and not resize(heap, max(2 * heap.capacity, MIN_CAPACITY)):
        return False
    heap.length += 1
    sift(heap, heap.length - 1, Entry(deadline, place))
    return True


cdef inline void remove(Heap* heap, int32_t* place) noexcept nogil:
    cdef int64_t hole = place[0]
    if hole == ABSENT:
        return
    place[0] = ABSENT
    heap.length -= 1
    if hole < heap.length:
        sift(heap, hole, heap.entries[heap.length])
    if heap.capacity > MIN_CAPACITY and heap.length < heap.capacity // 4:
        resize(heap, heap.capacity // 2)
