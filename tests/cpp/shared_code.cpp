// The mistake that check_symbols.cmake looks for: a template outside the unnamed namespace.
template <class T>
T twice(T value) {  // NOLINT(misc-use-internal-linkage)
    return value + value;
}

template int twice(int);
