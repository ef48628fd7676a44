"""A job that was started before an upgrade runs this to start its courier."""

from ranklog._link.courier import main

if __name__ == "__main__":
    main()
