# Use it with --suite page-reporting: the standard suite rests too briefly for all pages to be
# reported. Through sysfs, since older WSL overwrites an order given as a kernel argument.
format: 1
sides:
  order-5:
    sysfs: {/sys/module/page_reporting/parameters/page_reporting_order: 5}
  order-9:
    sysfs: {/sys/module/page_reporting/parameters/page_reporting_order: 9}
