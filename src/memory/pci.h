/* How far an adapter is from a GPU, by the PCI tree that sysfs shows. */
#pragma once

enum {
    /* Below these, a distance is the number of links between two devices under one host bridge. */
    PCI_SAME_NODE = 100,
    PCI_OTHER_NODE,
    PCI_UNKNOWN, /* as for a software device */
};

/* Where sysfs is. Only tests change it. */
extern const char *sysfs_root;

/* `gpu` is a PCI address in either case, and `adapter` a name such as "mlx5_0". Less is nearer. */
unsigned pci_distance(const char *gpu, const char *adapter);
